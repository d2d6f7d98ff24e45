"""torchvision's transforms, v1 or v2, and timm's, as the text of native ops.

Only the libraries' own classes are known, since a subclass may do anything. Neither is imported.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

_LIBRARIES = ("torchvision.transforms.", "timm.data.")
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}

# Each transform's op, and its attributes, as `argument` or `argument=attribute`.
_DIRECT = {
    "Resize": "resize size interpolation max_size",
    "CenterCrop": "center_crop size",
    "RandomCrop": "random_crop size padding pad_if_needed fill padding_mode",
    "RandomResizedCrop": "random_resized_crop size scale ratio interpolation",
    "RandomResize": "random_resize min_size max_size interpolation",
    "RandomShortestSize": "random_shortest_size min_size max_size interpolation",
    "RandomHorizontalFlip": "flip p",
    "RandomVerticalFlip": "vertical_flip p",
    "RandomRotation": "rotate degrees interpolation expand fill",
    "RandomAffine": "affine degrees translate scale shear interpolation fill",
    "Pad": "pad padding fill padding_mode",
    "RandomZoomOut": "zoom_out fill side_range p",
    "RandomIoUCrop": "iou_crop min_scale max_scale min_aspect_ratio max_aspect_ratio "
    "sampler_options=options trials",
    "SanitizeBoundingBoxes": "sanitize_boxes min_size min_area",
    "ColorJitter": "color_jitter brightness contrast saturation hue",
    "Grayscale": "grayscale num_output_channels",
    "RandomInvert": "invert p",
    "RandomPosterize": "posterize bits p",
    "RandomAdjustSharpness": "sharpness sharpness_factor p",
    "RandomAutocontrast": "autocontrast p",
    "RandomEqualize": "equalize p",
    "RandAugment": "rand_augment num_ops magnitude num_magnitude_bins interpolation fill",
    "TrivialAugmentWide": "trivial_augment num_magnitude_bins interpolation fill",
}

# Boxes are clipped by every op.
_IMPLIED = ("ToPureTensor", "ClampBoundingBoxes", "Identity")
_TO_TENSOR = ("PILToTensor", "ToImage", "timm MaybePILToTensor")
_TO_SCALED = ("ToTensor", "timm MaybeToTensor")  # timm's ToTensor doesn't scale

# timm's ops, less the `Increasing` that five of them may end in.
_TIMM_OPS = (
    "AutoContrast Equalize Invert Rotate Posterize Solarize SolarizeAdd Color Contrast Brightness "
    "Sharpness ShearX ShearY TranslateXRel TranslateYRel"
).split()


class _NoEqual(Exception):
    """What it is about a transform that has no native equal."""


def _spell(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _call(op: str, *inner: str, **arguments: Any) -> str:
    given = [f"{name}={_spell(it)}" for name, it in arguments.items() if it is not None]
    return f"{op}({', '.join([*inner, *given])})"


def _filter(value: Any) -> str:
    name = _PILLOW_FILTERS.get(value) if isinstance(value, int) else getattr(value, "value", value)
    if name not in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        raise _NoEqual(f"interpolation={value}")
    return str(name).removesuffix("-exact")


def _timm_rand_augment(it: Any) -> str:
    first, names = it.ops[0], [op.name for op in it.ops]
    increasing = sum(name.endswith("Increasing") for name in names)
    is_usual = [name.removesuffix("Increasing") for name in names] == _TIMM_OPS
    is_alike = len({(op.prob, op.magnitude, op.magnitude_std) for op in it.ops}) == 1
    if not (is_usual and is_alike and increasing in (0, 6)) or it.choice_weights is not None:
        raise _NoEqual("its own choice of ops")
    config = (
        f"'rand-m{first.magnitude:g}-n{it.num_layers}-p{first.prob:g}-inc{increasing // 6}"
        f"-mstd{min(first.magnitude_std, 101):g}-mmax{first.magnitude_max or 10}'"
    )
    filters = first.kwargs["resample"]
    return _call(
        "timm_rand_augment",
        config,
        interpolation="random" if isinstance(filters, tuple | list) else _filter(filters),
        fill=first.kwargs["fillcolor"],
        translate_pct=first.hparams.get("translate_pct"),
    )


def _timm_crop(it: Any) -> str:
    filters = it.interpolation if isinstance(it.interpolation, tuple | list) else [it.interpolation]
    crops = [
        _call(
            "random_resized_crop", size=it.size, scale=it.scale, ratio=it.ratio, interpolation=one
        )
        for one in map(_filter, filters)
    ]
    return _call("one_of", *crops) if len(crops) > 1 else crops[0]


def _blur(it: Any) -> str:
    if len(set(it.kernel_size)) > 1:
        raise _NoEqual("a kernel that isn't square")
    return _call("blur", kernel_size=it.kernel_size[0], sigma=it.sigma)


_SPECIAL: dict[str, Callable[[Any], str]] = {
    "timm RandAugment": _timm_rand_augment,
    "timm RandomResizedCropAndInterpolation": _timm_crop,
    "GaussianBlur": _blur,
    "RandomGrayscale": lambda it: _call(
        "grayscale", p=it.p, num_output_channels=3 * (it.p == 1) or None
    ),
    # torchvision holds the width to the first number, and the height to the second.
    "ScaleJitter": lambda it: _call(
        "scale_jitter",
        size=it.target_size[::-1],
        scale_range=it.scale_range,
        interpolation=_filter(it.interpolation),
    ),
}


class _Converter:
    """The ops work on 8-bit pixels, so scaling to floats waits for Normalize, or for the end."""

    def __init__(self) -> None:
        self._is_tensor = self._is_scaled = self._is_normalized = self._is_grey = False
        self._kind = "PIL Image"  # the package and the class of what the next transform gets
        self._narrowing: list[str] = []

    def finish(self) -> list[str]:
        return self._scale() + self._narrowing

    def _scale(self) -> list[str]:
        is_due = self._is_scaled and not self._is_normalized
        self._is_normalized |= is_due
        return ["normalize"] * is_due

    def _levels(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._levels(it) for it in value]
        return round(value * 255) if self._is_scaled and value else value

    def _choose(self, choices: Mapping[Any, Any], kind: str) -> Any:
        """v2 takes a value for each class of input."""
        if getattr(choices, "default_factory", None):
            raise _NoEqual("a defaultdict")
        for key, it in choices.items():
            if isinstance(key, type) and f"{key.__module__.split('.')[0]} {key.__name__}" == kind:
                return it
        return choices.get("others")

    def _fill(self, fill: Any) -> Any:
        """Masks are always padded with 255."""
        if not isinstance(fill, Mapping):
            return self._levels(fill)
        if any(getattr(key, "__name__", "") == "Mask" and it != 255 for key, it in fill.items()):
            raise _NoEqual("a fill for masks other than 255")
        return self._levels(self._choose(fill, self._kind))

    def _direct(self, it: Any, recipe: str) -> str:
        op, *pairs = recipe.split()
        arguments = {}
        for name, _, attribute in (pair.partition("=") for pair in pairs):
            value = getattr(it, attribute or name, None)
            arguments[name] = {"interpolation": _filter, "fill": self._fill}.get(name, _same)(value)
        if getattr(it, "center", None) is not None:
            raise _NoEqual("center")
        if op == "resize" and it.size is None:
            raise _NoEqual("size=None")
        if op == "random_crop" and it.padding and ".v2." in type(it).__module__:
            arguments["padding"] = [it.padding[at] for at in (0, 2, 1, 3)]
        return _call(op, **arguments)

    def _convert_type(self, it: Any) -> list[str]:
        if not self._is_tensor:
            raise _NoEqual("pixels that no ToImage or PILToTensor has made a tensor")
        dtype = self._choose(it.dtype, self._kind) if isinstance(it.dtype, Mapping) else it.dtype
        name = str(dtype).removeprefix("torch.")
        if name == "uint8" and not self._is_scaled:
            return []
        is_scaled = self._is_scaled or getattr(it, "scale", True)
        if name not in ("float32", "float16", "bfloat16") or not is_scaled:
            raise _NoEqual(name if is_scaled else "scale=False")
        self._is_scaled, self._narrowing = True, [name] * (name != "float32")
        return []

    def _erase(self, it: Any, is_timm: bool) -> list[str]:
        if not is_timm:
            value = "random" if it.value is None else it.value
            erasing = _call("random_erasing", p=it.p, scale=it.scale, ratio=it.ratio, value=value)
        elif it.rand_color or (it.min_count, it.max_count) != (1, 1):
            raise _NoEqual("mode='rand', or a count other than 1")
        else:
            erasing = _call(
                "random_erasing",
                p=it.probability,
                scale=[it.min_area, it.max_area],
                ratio=[math.exp(each) for each in it.log_aspect_ratio],
                value="random" if it.per_pixel else 0,
            )
        return [*self._scale(), erasing]

    def _group(self, op: str, parts: Any, **arguments: Any) -> list[str]:
        before, inner = dict(vars(self)), []
        for part in parts:
            ops = self.convert(part) or ["flip(p=0)"]
            inner.append(ops[0] if len(ops) == 1 else _call("apply", *ops))
        if vars(self) != before:
            raise _NoEqual("a change of type within it")
        return [_call(op, *inner, **arguments)]

    def _convert(self, it: Any, name: str) -> list[str]:
        own = name.removeprefix("timm ")
        if name == "Compose" or name == "Sequential":
            return [op for part in getattr(it, "transforms", it) for op in self.convert(part)]
        if name in (*_IMPLIED, *_TO_TENSOR, *_TO_SCALED):
            self._is_tensor |= name not in _IMPLIED
            self._is_scaled |= name in _TO_SCALED
            if name not in _IMPLIED:
                self._kind = "torchvision Image" if name == "ToImage" else "torch Tensor"
            return []
        if name == "RGB":
            if self._is_grey:
                raise _NoEqual("its place after Grayscale, which can give 3 channels itself")
            return []
        self._is_grey |= name == "Grayscale" and it.num_output_channels == 1
        if name in ("ToDtype", "ConvertImageDtype"):
            return self._convert_type(it)
        if own == "RandomErasing":
            return self._erase(it, own != name)
        if self._is_normalized:
            raise _NoEqual("its place after Normalize or RandomErasing")
        if name == "Normalize":
            if not self._is_scaled:
                raise _NoEqual("pixels that no ToTensor or ToDtype has scaled")
            self._is_normalized = True
            return [_call("normalize", mean=it.mean, std=it.std)]
        if self._is_tensor and not getattr(it, "antialias", True):
            raise _NoEqual("antialias=False")
        how = getattr(it, "interpolation", None)
        if self._is_tensor and hasattr(it, "antialias") and getattr(how, "value", how) == "nearest":
            raise _NoEqual("NEAREST on a tensor, which unlike NEAREST_EXACT shifts the pixels")
        if name == "ImageClassification":
            self._is_tensor = self._is_scaled = self._is_normalized = True
            return [
                _call("resize", size=it.resize_size, interpolation=_filter(it.interpolation)),
                _call("center_crop", size=it.crop_size),
                _call("normalize", mean=it.mean, std=it.std),
            ]
        if name == "RandomApply":
            return self._group("apply", it.transforms, p=it.p)
        if name == "RandomChoice":
            return self._group("one_of", it.transforms, weights=it.p)
        if name == "RandomSolarize":
            return [_call("solarize", threshold=self._levels(it.threshold), p=it.p)]
        if name in _SPECIAL:
            return [_SPECIAL[name](it)]
        if name in _DIRECT:
            return [self._direct(it, _DIRECT[name])]
        raise _NoEqual

    def convert(self, transform: Any) -> list[str]:
        kind = type(transform)
        is_known = kind.__module__.startswith((*_LIBRARIES, "torch.nn.modules."))
        name = "timm " * kind.__module__.startswith("timm.") + kind.__name__
        try:
            return self._convert(transform, name if is_known else "")
        except _NoEqual as reason:
            shown = getattr(transform, "__qualname__", kind.__name__)
            why = f", because of {reason}" * bool(str(reason))
            raise ValueError(
                f"image: {shown} has no native equal{why}; "
                "replace it, or run it in transform= after the ops that come before it"
            ) from None


def _same(value: Any) -> Any:
    return value


def to_ops(transform: Any) -> str:
    converter = _Converter()
    return ", ".join(converter.convert(transform) + converter.finish()) or "decode"
