package archive

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tlogfs/tlogfs/engine/archive/s3"
)

const (
	defaultTimeout = 30 * time.Second
	maxURLBytes    = 4096
)

// address is a parsed archive URL.
type address struct {
	scheme, host string
	path         string // clean and absolute

	endpoint, region string // which S3 service
	access           access
}

// access is the options that only the operator may give. They are not part of a location's canonical URL.
type access struct {
	timeout             time.Duration
	formerEndpoint      string
	instanceCredentials bool
	uploads             s3.Uploads
}

var optionsByScheme = map[string][]string{
	"file": {"timeout"},
	"hdfs": {"timeout"},
	"s3":   {"endpoint", "region", "former-endpoint", "credentials", "encryption", "kms-key", "conditional-writes", "timeout"},
}

// parseAddress parses an archive URL. Its errors never quote the input, because a malformed URL may hold a
// secret anywhere.
func parseAddress(text string) (address, error) {
	a, err := parseURL(text)
	if err != nil {
		return address{}, fmt.Errorf("%w: %w", ErrBadURL, err)
	}
	return a, nil
}

func parseURL(text string) (address, error) {
	if len(text) > maxURLBytes {
		return address{}, fmt.Errorf("it is longer than %d bytes", maxURLBytes)
	}
	u, err := url.Parse(text)
	if err != nil || u.Opaque != "" || optionsByScheme[u.Scheme] == nil {
		return address{}, errors.New("want file:///path, s3://bucket/prefix or hdfs://namenode:port/path")
	}
	a := address{scheme: u.Scheme, host: u.Host, path: path.Clean("/" + u.Path)}
	switch {
	case u.User != nil:
		return a, errors.New("credentials do not belong in a URL; they come from the environment")
	case strings.Contains(text, "#"):
		return a, errors.New("write # as %23")
	case strings.ContainsFunc(a.path, unicode.IsControl):
		return a, errors.New("the path holds a control character")
	case a.scheme == "file" && (a.host != "" || u.Path == ""):
		return a, errors.New("a file URL has three slashes and an absolute path: file:///path")
	case a.scheme != "file" && !utf8.ValidString(a.path):
		return a, errors.New("the path is not UTF-8")
	case a.scheme == "s3" && s3utils.CheckValidBucketNameStrict(a.host) != nil, a.scheme == "s3" && !isHost(u):
		return a, errors.New("that is no bucket name; a server is given as s3://bucket/prefix?endpoint=URL")
	case a.scheme == "hdfs" && !isHost(u):
		return a, errors.New("want hdfs://namenode:port/path or hdfs://nameservice/path")
	case a.scheme == "hdfs" && strings.Contains(a.path, ":"):
		return a, errors.New("HDFS allows no colon in a path")
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return a, errors.New("the options are not name=value&name=value")
	}
	for name, values := range options {
		if known := optionsByScheme[a.scheme]; !slices.Contains(known, name) || len(values) > 1 {
			return a, fmt.Errorf("unknown or repeated option; %s URLs take %s", a.scheme, strings.Join(known, ", "))
		}
		if err := a.setOption(name, values[0]); err != nil {
			return a, err
		}
	}
	if uploads := a.access.uploads; uploads.KMSKey != "" && uploads.Encryption == s3.EncryptAES256 {
		return a, errors.New("kms-key goes with encryption=aws:kms")
	}
	if len(a.String()) > maxURLBytes {
		return a, fmt.Errorf("it is longer than %d bytes once escaped", maxURLBytes)
	}
	return a, nil
}

func (a *address) setOption(name, value string) (err error) {
	switch name {
	case "endpoint":
		a.endpoint, err = parseEndpoint(value)
	case "former-endpoint":
		a.access.formerEndpoint, err = parseEndpoint(value)
	case "region":
		a.region = value
		if !consistsOf(value, "-_") {
			return errors.New("region wants a name such as eu-west-1")
		}
	case "credentials":
		a.access.instanceCredentials = true
		if value != "instance" {
			return errors.New("the only value of credentials is instance; keys come from the environment")
		}
	case "encryption":
		a.access.uploads.Encryption = map[string]string{"aes256": s3.EncryptAES256, "aws:kms": s3.EncryptKMS}[strings.ToLower(value)]
		if a.access.uploads.Encryption == "" {
			return errors.New("encryption wants AES256 or aws:kms")
		}
	case "kms-key":
		a.access.uploads.KMSKey = value
		if !consistsOf(value, "-_:/.") {
			return errors.New("kms-key wants the id, ARN or alias of a key")
		}
	case "conditional-writes":
		conditional, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New("conditional-writes wants true or false")
		}
		a.access.uploads.Unconditional = !conditional
	case "timeout":
		if a.access.timeout, err = time.ParseDuration(value); err != nil || a.access.timeout <= 0 {
			return errors.New("timeout wants a positive duration such as 90s")
		}
	}
	return err
}

func parseEndpoint(text string) (string, error) {
	u, err := url.Parse(text)
	if err == nil && (u.Scheme == "http" || u.Scheme == "https") && isHost(u) {
		if bare := u.Scheme + "://" + u.Host; strings.EqualFold(bare, strings.TrimSuffix(text, "/")) {
			return strings.ToLower(bare), nil
		}
	}
	return "", errors.New("an endpoint is http://host:port or https://host:port, with no credentials or path")
}

func isHost(u *url.URL) bool { return u.Hostname() != "" && consistsOf(u.Host, "-_.:[]") }

// consistsOf reports whether text is ASCII letters, digits and the given punctuation.
func consistsOf(text, punctuation string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"+punctuation) == ""
}

func (a address) String() string {
	var options []string // their values were checked to need no escaping
	if a.endpoint != "" {
		options = append(options, "endpoint="+a.endpoint)
	}
	if a.region != "" {
		options = append(options, "region="+a.region)
	}
	u := url.URL{Scheme: a.scheme, Host: a.host, Path: a.path, RawQuery: strings.Join(options, "&")}
	return u.String()
}

// below returns the path from root to a, if a is at or below root.
func (a address) below(root address) (dir string, ok bool) {
	sameService := a.endpoint == "" || a.endpoint == root.endpoint || a.endpoint == root.access.formerEndpoint
	if a.scheme != root.scheme || a.host != root.host || !sameService {
		return "", false
	}
	if a.path == root.path {
		return ".", true
	}
	return strings.CutPrefix(a.path, strings.TrimSuffix(root.path, "/")+"/")
}
