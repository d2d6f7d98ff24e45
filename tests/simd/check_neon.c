/* What `make test-neon` runs. */
#include "simd/kernel_check.h"

int main(void)
{
	struct resample_kernels kernels = plain_kernels;
	const char *problem = resample_kernels_neon(&kernels) ? check_kernels(&kernels)
							      : "not built for arm64";

	printf("%s  NEON resampling: %s\n", problem ? "FAIL" : "ok  ",
	       problem ? problem : "the same bits as the plain C");
	return problem != NULL;
}
