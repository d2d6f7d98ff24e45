/* s3://, on AWS or any compatible store, configured as AWS's own tools are. */
#include "base/clock.h"
#include "base/json_tree.h"
#include "fetch/service.h"
#include "format/words.h"

#define EMPTY_BODY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* Both print what a credential_process does. Neither looks for modules in the current folder. */
#define VENDOR_SCRIPT \
	"aws configure export-credentials --format process || exec python3 -c '" \
	"import sys; del sys.path[0]\n" \
	"import json, botocore.session\n" \
	"found = botocore.session.get_session().get_credentials()\n" \
	"keys = found.get_frozen_credentials()\n" \
	"end = getattr(found, \"_expiry_time\", None)\n" \
	"print(json.dumps({\"AccessKeyId\": keys.access_key, \"SecretAccessKey\": " \
	"keys.secret_key," \
	" \"SessionToken\": keys.token, \"Expiration\": end and end.isoformat()}))'"

struct profile {
	const char *name;
	char *config, *credentials; /* the two files, or NULL */
	string_vec values;	    /* that have been looked up */
};

static void profile_free(struct profile *profile)
{
	free(profile->config);
	free(profile->credentials);
	strings_free(&profile->values);
}

static bool is_section_of(char *header, const char *name, bool is_config)
{
	header[strcspn(header, "]")] = '\0';
	header = text_trim(header);
	if (is_config && strncmp(header, "profile ", 8) == 0)
		return same_text(text_trim(header + 8), name);
	return same_text(header, name) && (!is_config || same_text(name, "default"));
}

static const char *find_in(struct profile *profile, const char *file, const char *key)
{
	scoped_free char *copy = file ? strdup(file) : NULL;
	bool is_within = false;

	for (char *rest = copy; rest;) {
		char *line = text_trim(strsep(&rest, "\r\n")), *value = strchr(line, '=');

		if (*line == '[')
			is_within = is_section_of(line + 1, profile->name, file == profile->config);
		if (!is_within || !value || *line == '[')
			continue;
		*value++ = '\0';
		if (same_text_in_any_case(text_trim(line), key) && *(value = text_trim(value)) &&
		    strings_add(&profile->values, "%s", value) == 0)
			return profile->values.at[profile->values.count - 1];
	}
	return NULL;
}

static const char *find(struct profile *profile, const char *key)
{
	return find_in(profile, profile->credentials, key)
		       ?: find_in(profile, profile->config, key);
}

/* 2026-01-31T12:00:00Z, perhaps with a fraction, or an offset in place of the Z. */
static uint64_t parse_expiry(const char *text)
{
	struct tm time = { 0 }, zone = { 0 };
	const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &time) : NULL;

	if (!rest)
		return NEVER;
	strptime(rest + strspn(rest, ".0123456789"), "%z", &zone);
	return (uint64_t)MAX(timegm(&time) - zone.tm_gmtoff, 0) * SECOND;
}

static const char *member(struct json_object *object, const char *key)
{
	return json_tree_text(json_tree_member(object, key, json_type_string));
}

static int read_process_output(const char *output, struct credentials *credentials)
{
	scoped_json struct json_object *tree = NULL;
	int err;

	if (json_tree_parse(output, strlen(output), &tree) < 0 || !member(tree, "AccessKeyId") ||
	    !member(tree, "SecretAccessKey"))
		return fail(EACCES, "the credential process printed no JSON with AccessKeyId and "
				    "SecretAccessKey");
	err = credentials_set(credentials, member(tree, "AccessKeyId"),
			      member(tree, "SecretAccessKey"), member(tree, "SessionToken"),
			      "with the keys from the credential process");
	credentials->renew_at = parse_expiry(member(tree, "Expiration"));
	return err;
}

static int run(struct services *services, struct credentials *credentials, const char *script)
{
	struct credential_command command = { script ?: VENDOR_SCRIPT,
					      script ? "the profile's credential_process"
						     : "'aws configure export-credentials', which "
						       "roles and SSO need (or botocore),",
					      read_process_output };

	return credentials_run(credentials, &command, services->claims, services->page);
}

static void keep(char **setting, const char *value)
{
	free(*setting);
	*setting = value ? strdup(value) : NULL;
}

/* In the order in which botocore looks. */
static int load(struct services *services, struct credentials *credentials)
{
	scoped(profile_free) struct profile profile = {
		variable("AWS_PROFILE") ?: variable("AWS_DEFAULT_PROFILE") ?: "default",
		read_settings_file("AWS_CONFIG_FILE", ".aws/config"),
		read_settings_file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
	};
	const char *unsigned_flag = variable("AWS_NO_SIGN_REQUEST") ?: "no";

	keep(&services->s3_endpoint, variable("AWS_ENDPOINT_URL_S3")
					     ?: variable("AWS_ENDPOINT_URL")
					     ?: variable("S3_ENDPOINT_URL")
					     ?: find(&profile, "endpoint_url"));
	keep(&services->s3_region,
	     variable("AWS_REGION") ?: variable("AWS_DEFAULT_REGION") ?: find(&profile, "region"));
	if (is_one_of(lower_case(unsigned_flag, strlen(unsigned_flag)).text,
		      WORDS("yes", "true", "1")))
		return credentials_set(credentials, NULL, NULL, NULL, "");
	if (variable("AWS_ACCESS_KEY_ID") && !variable("AWS_SECRET_ACCESS_KEY"))
		return fail(EACCES, "AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY isn't");
	if (variable("AWS_ACCESS_KEY_ID"))
		return credentials_set(credentials, variable("AWS_ACCESS_KEY_ID"),
				       variable("AWS_SECRET_ACCESS_KEY"),
				       variable("AWS_SESSION_TOKEN"),
				       "with the keys in the environment");
	if (variable("AWS_WEB_IDENTITY_TOKEN_FILE") || find(&profile, "role_arn") ||
	    find(&profile, "sso_session") || find(&profile, "sso_start_url"))
		return run(services, credentials, NULL);
	if (!find_in(&profile, profile.credentials, "aws_access_key_id") &&
	    find(&profile, "credential_process"))
		return run(services, credentials, find(&profile, "credential_process"));
	if (find(&profile, "aws_access_key_id") && find(&profile, "aws_secret_access_key"))
		return credentials_set(credentials, find(&profile, "aws_access_key_id"),
				       find(&profile, "aws_secret_access_key"),
				       find(&profile, "aws_session_token"),
				       "with the profile's keys");
	/* Looking for a machine's role takes seconds where it has none, and public data needs none.
	 */
	return credentials->needs_vendor ? run(services, credentials, NULL)
					 : credentials_set(credentials, NULL, NULL, NULL, "");
}

static struct bucket_region *find_region(const struct services *services, const char *url)
{
	vec_each (known, &services->regions)
		if (same_text(known->bucket.text, bucket_of(url).text))
			return known;
	return NULL;
}

static const char *region_of(const struct services *services, const char *url)
{
	const struct bucket_region *known = find_region(services, url);

	return known ? known->region.text : services->s3_region ?: "us-east-1";
}

static bool is_region(const char *text)
{
	return *text && strlen(text) < 64 && !strchr(text, '.') &&
	       !text[strspn(text, NAME_CHARACTERS)];
}

/* A name with a dot wouldn't match the certificate as a part of the host's. */
static int address(struct services *services, struct service_call call, byte_vec *url)
{
	const char *endpoint = services->s3_endpoint, *region = region_of(services, call.url);
	const char *domain = strncmp(region, "cn-", 3) ? "amazonaws.com" : "amazonaws.com.cn";
	struct bucket_name bucket = bucket_of(call.url);
	int err;

	if (!is_region(region))
		return fail(EINVAL, "'%s' isn't the name of a region", region);
	if (endpoint)
		err = url_append(url, "%s%s%s", endpoint, text_ends_with(endpoint, "/") ? "" : "/",
				 bucket.text);
	else if (bucket.text[strspn(bucket.text, "abcdefghijklmnopqrstuvwxyz0123456789-")])
		err = url_append(url, "https://s3.%s.%s/%s", region, domain, bucket.text);
	else
		err = url_append(url, "https://%s.s3.%s.%s", bucket.text, region, domain);
	return err ?: bucket_address(call, url);
}

static int authorize(struct services *services, struct service_call call,
		     const struct credentials *credentials, struct http_request *request)
{
	if (!credentials->key || !credentials->secret)
		return 0;
	if (asprintf(&request->login, "%s:%s", credentials->key, credentials->secret) < 0)
		request->login = NULL;
	request->signature = strdup(phrase_of("aws:amz:%s:s3", region_of(services, call.url)).text);
	if (!request->login || !request->signature)
		return fail_no_memory();
	/* libcurl adds this only from version 8. */
	return strings_add(&request->headers, "x-amz-content-sha256: " EMPTY_BODY_SHA256)
		       ?: credentials->token
			  ? strings_add(&request->headers, "x-amz-security-token: %s",
					credentials->token)
			  : 0;
}

/* Requests that were sent together all come back with the same news. */
static bool learn(struct services *services, struct service_call call,
		  const struct exchange *response)
{
	const char *region = response->headers[HEADER_BUCKET_REGION];
	struct bucket_region *known = find_region(services, call.url);

	if (!region || !is_region(region) ||
	    (response->status / 100 != 3 && response->status != 400))
		return false;
	if (known)
		known->region = phrase_of("%s", region);
	return known ||
	       vec_push(&services->regions, (struct bucket_region){ bucket_of(call.url),
								    phrase_of("%s", region) }) == 0;
}

const struct service_ops service_s3 = {
	load,
	address,
	authorize,
	bucket_read_listing,
	learn,
	"no credentials were found, or AWS_NO_SIGN_REQUEST is set: set AWS_ACCESS_KEY_ID and "
	"AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
	"or for a machine's role install the aws command or botocore",
};
