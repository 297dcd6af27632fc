package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	year         = 365 * 24 * time.Hour
	caLifetime   = 20 * year
	leafLifetime = 5 * year
	// backdating lets a machine whose clock is behind accept a new certificate.
	backdating = 24 * time.Hour
)

func certPath(dir, name string) string { return filepath.Join(dir, name+".crt") }
func keyPath(dir, name string) string  { return filepath.Join(dir, name+".key") }

// Issue writes a certificate and key for each name into dir, and first creates dir and a CA if there is none.
// Issuing a name again renews it. A renewal keeps the name's key, so that only one file changes, atomically;
// remove NAME.key first to get a new key. If any name is refused, nothing is written.
func Issue(dir string, role Role, names ...string) error {
	return Terms{Role: role}.Issue(dir, names...)
}

// Issue is the function [Issue] for certificates with these terms. A Host or a Service gets a new key each
// time, so that whoever has the key of a revoked or narrower certificate cannot use the new one.
func (t Terms) Issue(dir string, names ...string) error { return t.IssueAt(time.Now(), dir, names...) }

// IssueAt is [Terms.Issue] as if it were done at another time.
func (t Terms) IssueAt(now time.Time, dir string, names ...string) error {
	if err := t.Check(); err != nil {
		return err
	}
	for _, name := range names {
		if err := CheckName(name); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	locked, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer locked.Close()
	// The lock keeps two concurrent first calls from each creating a CA.
	if err := unix.Flock(int(locked.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir, err)
	}
	for _, name := range names {
		if err := checkRoleKept(dir, name, t.Role); err != nil {
			return err
		}
	}
	ca, err := openCA(now, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := sign(dir, name, leafTemplate(now, name, t), &ca, t.Role == Host || t.Role == Service); err != nil {
			return fmt.Errorf("issue a certificate for %s: %w", name, err)
		}
	}
	return locked.Sync()
}

// checkRoleKept stops a renewal from turning a client's key into a node's, or
// taking a running node's certificate away.
func checkRoleKept(dir, name string, role Role) error {
	// A certificate that does not load has no role to keep, and is replaced.
	if old, err := tls.LoadX509KeyPair(certPath(dir, name), keyPath(dir, name)); err == nil {
		if oldRole, err := roleOf(old.Leaf); err == nil && oldRole != role {
			return fmt.Errorf("%s is a %s certificate; remove it and its key to make %s a %s", certPath(dir, name), oldRole, name, role)
		}
	}
	return nil
}

func openCA(now time.Time, dir string) (tls.Certificate, error) {
	if _, err := os.Stat(certPath(dir, caName)); errors.Is(err, fs.ErrNotExist) {
		template := &x509.Certificate{
			// A distinct subject keeps two clusters' CAs apart in error messages.
			Subject:               pkix.Name{CommonName: "tlogfs CA " + rand.Text()[:8]},
			NotBefore:             now.Add(-backdating),
			NotAfter:              now.Add(caLifetime),
			KeyUsage:              x509.KeyUsageCertSign,
			IsCA:                  true,
			BasicConstraintsValid: true,
			MaxPathLenZero:        true,
		}
		if err := sign(dir, caName, template, nil, false); err != nil {
			return tls.Certificate{}, fmt.Errorf("make a CA: %w", err)
		}
	}
	ca, err := tls.LoadX509KeyPair(certPath(dir, caName), keyPath(dir, caName))
	if err != nil {
		return ca, fmt.Errorf("issuing needs ca.key, and its certificate first in ca.crt, in %s: %w", dir, err)
	}
	if now.After(ca.Leaf.NotAfter) {
		return ca, fmt.Errorf("%s expired on %s", certPath(dir, caName), ca.Leaf.NotAfter.Format(time.DateOnly))
	}
	return ca, nil
}

func leafTemplate(now time.Time, name string, terms Terms) *x509.Certificate {
	role := terms.Role
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name, OrganizationalUnit: []string{role.String()}},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           role.keyUsages(),
		BasicConstraintsValid: true,
	}
	if role == Node {
		// tlogfs ignores host names; these are for stock tools such as grpcurl.
		template.DNSNames = []string{name, "localhost"}
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	} else {
		template.URIs = []*url.URL{terms.uri(now)}
	}
	return template
}

// sign writes name's certificate, signed by ca, or by itself if ca is nil.
func sign(dir, name string, template *x509.Certificate, ca *tls.Certificate, newKey bool) error {
	getKey := openKey
	if newKey {
		getKey = createKey
	}
	key, err := getKey(keyPath(dir, name))
	if err != nil {
		return err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return err
	}
	return replacePEM(certPath(dir, name), "CERTIFICATE", der, 0o644)
}

// openKey reads the key at path, or makes it.
func openKey(path string) (*ecdsa.PrivateKey, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return createKey(path)
	}
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*ecdsa.PrivateKey); err == nil && ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not an ECDSA private key; remove it to get a new one", path)
}

func createKey(path string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, replacePEM(path, "PRIVATE KEY", der, 0o600)
}

// replacePEM writes a PEM file atomically. The caller syncs the directory.
func replacePEM(path, kind string, der []byte, mode fs.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".issue-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	err = errors.Join(pem.Encode(file, &pem.Block{Type: kind, Bytes: der}), file.Chmod(mode), file.Sync(), file.Close())
	if err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
