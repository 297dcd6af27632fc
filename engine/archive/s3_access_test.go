package archive_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/integration/stores"
)

const allowAll = `{"Effect":"Allow","Action":["s3:*"],"Resource":["arn:aws:s3:::*"]}`

func addUser(t *testing.T, server *stores.MinIO, statements ...string) stores.Keys {
	t.Helper()
	user, err := server.AddUser(`{"Version":"2012-10-17","Statement":[` + strings.Join(statements, ",") + `]}`)
	stores.Require(t, err)
	return user
}

// expectUsable checks, writes and reads a location.
func expectUsable(t *testing.T, at archive.Location) {
	t.Helper()
	check(t, at.Check(t.Context()))
	l, below := mixedLog(1, 1000), at.Child(rand.Text())
	l.expectAt(t, below, l.copyTo(t, below))
}

func expectNotDenied(t *testing.T, err error, words ...string) {
	t.Helper()
	expectError(t, err, nil, words...)
	if errors.Is(err, archive.ErrDenied) || errors.Is(err, archive.ErrDamaged) {
		t.Errorf("%q blames the wrong thing", err)
	}
}

func TestS3WithoutConditionalWrites(t *testing.T) {
	proxy := useProxy(t)
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if r.Header.Get("If-None-Match") != "" {
			return stores.NotImplemented
		}
		return stores.Pass
	})
	url := proxy.URL(rand.Text())
	expectNotDenied(t, locate(t, url).Check(t.Context()), "If-None-Match", "conditional-writes=false")
	at := locate(t, url+"&conditional-writes=false")
	conformance["no overwriting"](t, at.Store())
	expectUsable(t, at)
}

func TestS3ConflictingWritesAreRetried(t *testing.T) {
	proxy := useProxy(t)
	var requests atomic.Int64
	proxy.InjectFunc(func(*http.Request) stores.Fault {
		if requests.Add(1) <= 2 {
			return stores.Conflict
		}
		return stores.Pass
	})
	s := locate(t, proxy.URL(rand.Text())).Store()
	check(t, s.Put(t.Context(), "key", []byte("data")))
	expectRange(t, s, "key", []byte("data"), 0, 10)
}

func TestS3BucketDemandsEncryption(t *testing.T) {
	server := useMinIO(t)
	for method, options := range map[string]string{"AES256": "&encryption=aes256", "aws:kms": "&encryption=aws:kms&kms-key=" + stores.KMSKey} {
		stores.Setenv(t, addUser(t, server, allowAll, `{"Effect":"Deny","Action":["s3:PutObject"],"Resource":["arn:aws:s3:::*"],
			"Condition":{"StringNotEquals":{"s3:x-amz-server-side-encryption":"`+method+`"}}}`).Env())
		prefix := rand.Text()
		expectError(t, locate(t, server.URL(prefix)).Check(t.Context()), nil, "only encrypted", "encryption="+method)
		at := locate(t, server.URL(prefix)+options)
		expectUsable(t, at)
		check(t, at.Store().Put(t.Context(), "key", []byte("data")))
		expectError(t, at.Store().Put(t.Context(), "key", []byte("other")), store.ErrExists)
		expectRange(t, locate(t, at.String()).Store(), "key", []byte("data"), 1, 10)
		info, err := server.Client.StatObject(t.Context(), stores.Bucket, prefix+"/key", minio.StatObjectOptions{})
		check(t, err)
		if got := info.Metadata.Get("X-Amz-Server-Side-Encryption"); got != method {
			t.Errorf("the object is encrypted with %q, and should be with %s", got, method)
		}
	}
}

func TestS3ObjectsInGlacier(t *testing.T) {
	proxy := useProxy(t)
	root := locate(t, proxy.URL(rand.Text()))
	at, l := root.ForJob(testOrigin, 1), mixedLog(1, 1000)
	r := open(t, at, l.copyTo(t, at))
	freeze := func(r *http.Request) stores.Fault {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, at.Name()) {
			return stores.InGlacier
		}
		return stores.Pass
	}
	proxy.InjectFunc(freeze)
	expectNotDenied(t, l.compare(t.Context(), r), "Glacier", "restore")
	proxy.Inject(stores.Pass)
	check(t, l.compare(t.Context(), r))

	// An archive must expire although its manifest cannot be read.
	proxy.InjectFunc(freeze)
	check(t, archive.RemoveOwn(t.Context(), at, testOrigin))
	expectEntries(t, root.Store(), ".")
}

func TestS3SessionTokens(t *testing.T) {
	server := useMinIO(t)
	session, err := server.StartSession(addUser(t, server, allowAll))
	check(t, err)
	stores.Setenv(t, session.Env())
	expectUsable(t, locate(t, server.URL(rand.Text())))
	t.Setenv("AWS_SESSION_TOKEN", "")
	expectError(t, locate(t, server.URL("x")).Check(t.Context()), archive.ErrDenied, "session token")
}

// useProfiles makes the profile "logs" the only source of credentials. The profile "user" has the given keys.
func useProfiles(t *testing.T, server *stores.MinIO, user stores.Keys, config string) {
	dir := t.TempDir()
	stores.Setenv(t, append(stores.Keys{}.Env(), "AWS_PROFILE=logs", "AWS_ENDPOINT_URL_STS="+server.Endpoint,
		"AWS_CONFIG_FILE="+filepath.Join(dir, "config"), "AWS_SHARED_CREDENTIALS_FILE="+filepath.Join(dir, "credentials")))
	check(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "credentials"), fmt.Appendf(nil, "[user]\naws_access_key_id=%s\naws_secret_access_key=%s\n", user.Access, user.Secret), 0o600))
}

const roleProfile = "[profile logs]\nrole_arn = arn:aws:iam::123456789012:role/logs\n"

func TestS3ProfileWithARole(t *testing.T) {
	server, proxy := useMinIO(t), useProxy(t)
	user := addUser(t, server, allowAll)
	useProfiles(t, server, user, roleProfile+"source_profile = user\nexternal_id = e1\n")
	t.Setenv("AWS_ENDPOINT_URL_STS", "") // The root's endpoint is then asked.
	var sessions, withoutToken atomic.Int64
	proxy.InjectFunc(func(r *http.Request) stores.Fault {
		if r.Method == http.MethodPost {
			sessions.Add(1)
		} else if r.Header.Get("X-Amz-Security-Token") == "" {
			withoutToken.Add(1)
		}
		return stores.Pass
	})
	expectUsable(t, locate(t, proxy.URL(rand.Text())))
	if sessions.Load() != 1 || withoutToken.Load() != 0 {
		t.Errorf("the role was assumed %d times, and %d requests were made without it", sessions.Load(), withoutToken.Load())
	}

	for config, words := range map[string]string{
		"":                                      "source_profile",
		"source_profile = nobody":               `"nobody"`,
		"credential_source = Environment":       "credential_source",
		"web_identity_token_file = /token":      "web_identity_token_file",
		"source_profile = user\nmfa_serial = 1": "mfa_serial",
		"source_profile = user\nduration_seconds = soon":                       "duration_seconds",
		"source_profile = b\n[profile b]\nrole_arn = x\nsource_profile = logs": "loop",
	} {
		useProfiles(t, server, user, roleProfile+config)
		expectError(t, locate(t, server.URL("x")).Check(t.Context()), archive.ErrDenied, words)
	}
	useProfiles(t, server, stores.Keys{Access: user.Access, Secret: "wrong"}, roleProfile+"source_profile = user")
	expectError(t, locate(t, server.URL("x")).Check(t.Context()), archive.ErrDenied, "role/logs", "token service")
}

func TestS3SessionsExpire(t *testing.T) {
	needSlowStores(t)
	server := useMinIO(t)
	user := addUser(t, server, allowAll)
	session, err := server.StartSession(user)
	check(t, err)
	useProfiles(t, server, user, fmt.Sprint(roleProfile, "source_profile = user\nduration_seconds = ", stores.ShortestSession.Seconds()))
	withRole := locate(t, server.URL(rand.Text()))
	for end := time.Now().Add(stores.ShortestSession + 10*time.Second); time.Now().Before(end); time.Sleep(10 * time.Second) {
		check(t, withRole.Check(t.Context()))
	}
	expectUsable(t, withRole)
	stores.Setenv(t, session.Env())
	expectError(t, locate(t, server.URL("x")).Check(t.Context()), archive.ErrDenied, "session token")
}
