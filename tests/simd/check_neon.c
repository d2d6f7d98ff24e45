/* What `make test-neon` runs. */
#include "simd/jpeg_check.h"

#define NOT_BUILT "not built for arm64"

static bool report(const char *what, const char *problem)
{
	printf("%s  NEON %s: %s\n", problem ? "FAIL" : "ok  ", what,
	       problem ? problem : "the same bits as the plain C");
	return problem;
}

int main(void)
{
	struct resample_kernels kernels = plain_kernels;
	struct jpeg_kernels jpeg;
	bool failed = report("resampling",
			     resample_kernels_neon(&kernels) ? check_kernels(&kernels) : NOT_BUILT);

	return report("JPEG", jpeg_kernels_neon(&jpeg) ? check_jpeg_kernels(&jpeg) : NOT_BUILT) ||
	       failed;
}
