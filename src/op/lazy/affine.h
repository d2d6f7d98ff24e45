#pragma once

/* The point (x, y) of the result shows (xx * x + xy * y + x0, yx * x + yy * y + y0). */
struct affine {
	double xx, xy, x0;
	double yx, yy, y0;
};

/* Makes `map` lead back from the result of one more step. */
static inline void affine_append(struct affine *map, struct affine step)
{
	*map = (struct affine){
		map->xx * step.xx + map->xy * step.yx,
		map->xx * step.xy + map->xy * step.yy,
		map->xx * step.x0 + map->xy * step.y0 + map->x0,
		map->yx * step.xx + map->yy * step.yx,
		map->yx * step.xy + map->yy * step.yy,
		map->yx * step.x0 + map->yy * step.y0 + map->y0,
	};
}

static inline struct affine affine_inverse(const struct affine *map)
{
	double area = map->xx * map->yy - map->xy * map->yx;
	struct affine inverse = { map->yy / area,  -map->xy / area, 0,
				  -map->yx / area, map->xx / area,  0 };

	affine_append(&inverse, (struct affine){ 1, 0, -map->x0, 0, 1, -map->y0 });
	return inverse;
}
