/* gs://, through Google Cloud Storage's XML API. */
#include "base/clock.h"
#include "fetch/service.h"

/* A token lasts an hour, but gcloud may give one that it has had for most of that. */
#define TOKEN_LIFE (900 * SECOND)

/* Application default credentials first, as Google's libraries have it, and then gcloud's own. */
#define VENDOR_SCRIPT \
	"gcloud auth application-default print-access-token || python3 -c '" \
	"import sys; del sys.path[0]\n" \
	"import google.auth, google.auth.transport.requests as transport\n" \
	"found, _ = " \
	"google.auth.default([\"https://www.googleapis.com/auth/devstorage.read_only\"])\n" \
	"found.refresh(transport.Request())\n" \
	"print(found.token)' || exec gcloud auth print-access-token"

static int read_token(const char *output, struct credentials *credentials)
{
	int err = credentials_set(credentials, NULL, NULL, output,
				  "with the token from gcloud or google-auth");

	credentials->renew_at = wall_clock_ns() + TOKEN_LIFE;
	return err;
}

static int load(struct services *services, struct credentials *credentials)
{
	static const struct credential_command vendor = {
		VENDOR_SCRIPT,
		"'gcloud auth application-default print-access-token' (or google-auth)", read_token
	};
	const char *token = variable("GOOGLE_OAUTH_ACCESS_TOKEN")
				    ?: variable("CLOUDSDK_AUTH_ACCESS_TOKEN");

	if (!token && (credentials->needs_vendor || variable("GOOGLE_APPLICATION_CREDENTIALS")))
		return credentials_run(credentials, &vendor, services->claims, services->page);
	return credentials_set(credentials, NULL, NULL, token, "with the token in the environment");
}

static int address(struct services *services, struct service_call call, byte_vec *url)
{
	const char *endpoint = variable("STORAGE_EMULATOR_HOST")
				       ?: "https://storage.googleapis.com";

	return url_append(url, "%s%s%s%s", strstr(endpoint, "://") ? "" : "http://", endpoint,
			  text_ends_with(endpoint, "/") ? "" : "/", bucket_of(call.url).text)
		       ?: bucket_address(call, url);
}

const struct service_ops service_gs = {
	load,
	address,
	authorize_with_token,
	bucket_read_listing,
	.anonymous = "no credentials were found: run 'gcloud auth application-default login', or "
		     "install gcloud or google-auth for a service account",
};
