package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Terms are what a certificate grants.
type Terms struct {
	Role Role
	// Path is the directory at or below which a Host may act, from the top of the tree. Empty means "/".
	Path string
	// ReadOnly keeps a Host from changing anything.
	ReadOnly bool
	// UID and GID are those of a Service.
	UID, GID uint32
}

// Credential is what a verified certificate says of its holder.
type Credential struct {
	Name string
	Terms
	// Issued is by the issuer's clock. A revocation withdraws the certificates that were issued before it.
	Issued, Expires time.Time
}

// The terms and the time of issue are written as tlogfs:1?issued=NANOSECONDS&path=DIR&..., where 1 is the format's version.
const (
	termsScheme  = "tlogfs"
	termsVersion = "1"
	maxPathBytes = 4096
)

// CredentialOf returns the credential of the other end of a completed handshake made with [Identity.ServerConfig].
func CredentialOf(state tls.ConnectionState) (Credential, error) {
	if len(state.PeerCertificates) == 0 {
		return Credential{}, errors.New("the peer sent no certificate")
	}
	return credentialIn(state.PeerCertificates[0])
}

// ErrExpired is wrapped by the refusal of a certificate that has expired.
var ErrExpired = errors.New("expired")

// CheckExpiry returns an error if the certificate has expired by now.
func (c *Credential) CheckExpiry(now time.Time) error { return checkExpiry(c.Name, c.Expires, now) }

func checkExpiry(name string, expires, now time.Time) error {
	if now.After(expires) {
		return fmt.Errorf("the certificate for %q %w on %s", name, ErrExpired, expires.Format(time.DateOnly))
	}
	return nil
}

func checkPath(dir string) error {
	switch {
	case len(dir) > maxPathBytes:
		return fmt.Errorf("a path may have %d bytes", maxPathBytes)
	case strings.Contains(dir, "\x00"), slices.Contains(strings.Split(dir, "/"), ".."):
		return fmt.Errorf("the path %q must lead straight down from the top of the tree, without .. or NUL", dir)
	}
	return nil
}

// Check refuses terms that do not go with their role.
func (t Terms) Check() error {
	switch {
	case t.Role < Node || t.Role > Host:
		return fmt.Errorf("unknown role %d", t.Role)
	case t.Role != Host && (t.Path != "" || t.ReadOnly):
		return errors.New("only a host's certificate can have a path or be read-only")
	case t.Role != Service && (t.UID != 0 || t.GID != 0):
		return errors.New("only a service's certificate can have a uid and a gid")
	case t.UID == math.MaxUint32 || t.GID == math.MaxUint32:
		return fmt.Errorf("%d is not a valid uid or gid", uint32(math.MaxUint32))
	}
	return checkPath(t.Path)
}

// uri encodes terms that have been checked.
func (t Terms) uri(issued time.Time) *url.URL {
	values := url.Values{"issued": {strconv.FormatInt(issued.UnixNano(), 10)}}
	switch t.Role {
	case Host:
		values.Set("path", path.Clean("/"+t.Path))
		values.Set("read-only", strconv.FormatBool(t.ReadOnly))
	case Service:
		values.Set("uid", fmt.Sprint(t.UID))
		values.Set("gid", fmt.Sprint(t.GID))
	}
	return &url.URL{Scheme: termsScheme, Opaque: termsVersion, RawQuery: values.Encode()}
}

func credentialIn(cert *x509.Certificate) (Credential, error) {
	role, err := roleOf(cert)
	if err != nil {
		return Credential{}, err
	}
	c := Credential{Name: cert.Subject.CommonName, Terms: Terms{Role: role}, Issued: cert.NotBefore.Add(backdating), Expires: cert.NotAfter}
	i := slices.IndexFunc(cert.URIs, func(u *url.URL) bool { return u.Scheme == termsScheme })
	switch {
	case i >= 0:
		err = c.parse(cert.URIs[i])
	case role != Node && role != Client: // The first release wrote no terms.
		err = errors.New("it has none")
	}
	if err != nil {
		return Credential{}, fmt.Errorf("the terms of the certificate for %q cannot be read: %w", c.Name, err)
	}
	return c, nil
}

func (c *Credential) parse(uri *url.URL) error {
	if uri.Opaque != termsVersion {
		return fmt.Errorf("they have version %q, and this build knows %s", uri.Opaque, termsVersion)
	}
	values := uri.Query()
	issued, _ := strconv.ParseInt(values.Get("issued"), 10, 64)
	uid, _ := strconv.ParseUint(values.Get("uid"), 10, 32)
	gid, _ := strconv.ParseUint(values.Get("gid"), 10, 32)
	c.Issued = time.Unix(0, issued)
	c.UID, c.GID = uint32(uid), uint32(gid)
	c.Path, c.ReadOnly = values.Get("path"), values.Get("read-only") == "true"
	// Encoding them again shows up whatever is malformed, missing or unknown, any of which could widen the grant.
	if c.uri(c.Issued).RawQuery != uri.RawQuery {
		return fmt.Errorf("%q is malformed", uri.RawQuery)
	}
	return c.Check()
}
