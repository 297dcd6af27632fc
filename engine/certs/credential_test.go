package certs

import (
	"crypto/x509"
	"net/url"
	"testing"
	"time"
)

func TestTermsReachTheServer(t *testing.T) {
	dir := newDir(t)
	odd := "/a b/&uid=0#?%2F/\xff\n/\u65e5\u672c"
	for name, c := range map[string]struct{ given, want Terms }{
		"user":    {Terms{Role: Client}, Terms{Role: Client}},
		"service": {Terms{Role: Service, UID: 7, GID: 8}, Terms{Role: Service, UID: 7, GID: 8}},
		"whole":   {Terms{Role: Host}, Terms{Role: Host, Path: "/"}},
		"untidy":  {Terms{Role: Host, Path: "apps//./web/", ReadOnly: true}, Terms{Role: Host, Path: "/apps/web", ReadOnly: true}},
		"odd":     {Terms{Role: Host, Path: odd}, Terms{Role: Host, Path: odd}},
	} {
		now := time.Now()
		check(t, c.given.IssueAt(now, dir, name))
		server, _ := connect(t, load(t, dir, "n1").ServerConfig(), load(t, dir, name).ClientConfig())
		got, err := CredentialOf(server)
		check(t, err)
		if got.Name != name || got.Terms != c.want || !got.Issued.Equal(now) {
			t.Errorf("%s was issued at %v with %+v, and was seen as %+v", name, now, c.want, got)
		}
	}
}

func TestTermsThatAreRefused(t *testing.T) {
	dir := newDir(t)
	wantError(t, Terms{Role: Host, Path: "/apps/../etc"}.Issue(dir, "h"), "without ..")
	wantError(t, Terms{Role: Client, Path: "/apps"}.Issue(dir, "h"), "only a host's")
	wantError(t, Terms{Role: Host, UID: 1}.Issue(dir, "h"), "only a service's")
	wantError(t, Terms{Role: Service, UID: 1<<32 - 1}.Issue(dir, "h"), "not a valid uid")
	wantError(t, Terms{Role: Host}.Issue(dir, "alice"), "is a client certificate")
}

func TestTermsThatCannotBeReadGrantNothing(t *testing.T) {
	for uri, reason := range map[string]string{
		"other:1": "has none",
		"tlogfs:2?issued=1&path=%2F&read-only=false":        "version",
		"tlogfs:1?issued=1&read-only=false":                 "malformed",
		"tlogfs:1?issued=1&path=%2F&read-only=yes":          "malformed",
		"tlogfs:1?issued=1&path=%2F&read-only=false&zone=a": "malformed",
	} {
		parsed, err := url.Parse(uri)
		check(t, err)
		cert := leafTemplate(time.Now(), "h", Terms{Role: Host})
		cert.URIs = []*url.URL{parsed}
		_, err = credentialIn(cert)
		wantError(t, err, reason)
	}
}

func TestAClientOfTheFirstReleaseHasATimeOfIssue(t *testing.T) {
	now := time.Now()
	old := &x509.Certificate{Subject: leafTemplate(now, "alice", Terms{Role: Client}).Subject, NotBefore: now.Add(-24 * time.Hour)}
	got, err := credentialIn(old)
	if err != nil || !got.Issued.Equal(now) {
		t.Errorf("got %+v and %v, want it issued at %v", got, err, now)
	}
}

func TestAHostIsRenewedWithANewKey(t *testing.T) {
	dir := newDir(t)
	check(t, Issue(dir, Host, "h"))
	before := read(t, keyPath(dir, "h"))
	check(t, Issue(dir, Host, "h"))
	if read(t, keyPath(dir, "h")) == before {
		t.Error("the key is the same")
	}
	load(t, dir, "h")
}
