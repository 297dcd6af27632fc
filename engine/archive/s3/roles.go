package s3

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"gopkg.in/ini.v1"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// maxRoles bounds a chain of profiles, each of which is the source_profile of the one before.
const maxRoles = 5

// roles gets keys for profiles that have a role_arn, which the library ignores. It is not safe for concurrent use.
type roles struct {
	endpoint, region string // of the token service
	// sessions has the last session for each place in the chain, so that it is used until it is about to expire.
	sessions [maxRoles]session
}

type session struct {
	request credentials.STSAssumeRoleOptions
	keys    *credentials.Credentials
}

func newRoles(c Config) *roles {
	region := cmp.Or(c.Region, "us-east-1")
	endpoint := "https://sts." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		endpoint += ".cn"
	}
	// Other servers than Amazon's have their token service at the same address.
	if server, err := url.Parse(c.Endpoint); c.Endpoint != "" && err == nil && !s3utils.IsAmazonEndpoint(*server) {
		endpoint = c.Endpoint
	}
	return &roles{endpoint: cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), endpoint), region: region}
}

// keysFor returns the keys of a profile's role, or its own if it has none. depth is its place in the chain.
func (r *roles) keysFor(cc *credentials.CredContext, name string, depth int) (credentials.Value, error) {
	profile := readProfile(name)
	if profile["role_arn"] == "" {
		return ownKeys(cc, name)
	}
	request, err := roleRequest(profile)
	if err == nil && depth == maxRoles {
		err = fmt.Errorf("its source_profile is part of a loop, or of a chain of more than %d roles", maxRoles)
	}
	if err != nil {
		return credentials.Value{}, fmt.Errorf("%w: the profile %q has a role_arn, and %w", store.ErrDenied, name, err)
	}
	source := profile["source_profile"]
	var keys credentials.Value
	if source == name || readProfile(source)["aws_access_key_id"] != "" {
		keys, err = ownKeys(cc, source)
	} else {
		keys, err = r.keysFor(cc, source, depth+1)
	}
	if err != nil {
		return credentials.Value{}, fmt.Errorf("source_profile %q: %w", source, err)
	}
	request.AccessKey, request.SecretKey, request.SessionToken = keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken
	request.Location = r.region
	return r.assume(cc, &r.sessions[depth], request)
}

func roleRequest(profile map[string]string) (request credentials.STSAssumeRoleOptions, err error) {
	for _, setting := range []string{"credential_source", "web_identity_token_file", "mfa_serial"} {
		if profile[setting] != "" {
			return request, fmt.Errorf("tlogfs does not support its %s; use source_profile or credential_process", setting)
		}
	}
	if profile["source_profile"] == "" {
		return request, errors.New("no source_profile")
	}
	request.DurationSeconds, err = strconv.Atoi(cmp.Or(profile["duration_seconds"], "3600"))
	if err != nil {
		return request, errors.New("its duration_seconds is not a number")
	}
	request.RoleARN = profile["role_arn"]
	request.RoleSessionName = cmp.Or(profile["role_session_name"], "tlogfs")
	request.ExternalID = profile["external_id"]
	return request, nil
}

func (r *roles) assume(cc *credentials.CredContext, last *session, request credentials.STSAssumeRoleOptions) (credentials.Value, error) {
	if last.request != request {
		*last = session{request, credentials.New(&credentials.STSAssumeRole{STSEndpoint: r.endpoint, Options: request})}
	}
	keys, err := last.keys.GetWithContext(cc)
	// The answer's message is dropped, because it may quote a key.
	if answer, answered := errors.AsType[credentials.ErrorResponse](err); answered {
		return keys, fmt.Errorf("%w: the token service answered %.64q to a request for the role %q", store.ErrDenied, answer.STSError.Code, request.RoleARN)
	} else if err != nil {
		return keys, fmt.Errorf("ask the token service at %s for the role %q: %w", r.endpoint, request.RoleARN, err)
	}
	return keys, nil
}

// readProfile returns a profile's settings. Those in the credentials file override those in the config file.
// A file that cannot be read counts as empty, and ownKeys then reports it.
func readProfile(name string) map[string]string {
	settings := map[string]string{}
	if name == "default" {
		maps.Copy(settings, readSection("AWS_CONFIG_FILE", "config", name))
	}
	maps.Copy(settings, readSection("AWS_CONFIG_FILE", "config", "profile "+name))
	maps.Copy(settings, readSection("AWS_SHARED_CREDENTIALS_FILE", "credentials", name))
	return settings
}

func readSection(variable, usualName, section string) map[string]string {
	path := os.Getenv(variable)
	if home, err := os.UserHomeDir(); path == "" && err == nil {
		path = filepath.Join(home, ".aws", usualName)
	}
	file, err := ini.Load(path)
	if err != nil {
		return nil
	}
	return file.Section(section).KeysHash()
}
