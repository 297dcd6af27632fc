package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"
)

// Identity is one name's certificate and the CAs it trusts. Every handshake
// reads the files again, and keeps the last good ones if those on disk are
// unusable. It is safe for concurrent use.
type Identity struct {
	dir, name string
	role      Role

	mu          sync.Mutex
	good        *credentials
	lastRefusal string // the last reload error, kept so that one bad replacement is logged only once
}

// credentials are a set of files that were checked against each other.
type credentials struct {
	files files
	cert  tls.Certificate
	role  Role
	roots *x509.CertPool
}

type files struct{ ca, cert, key string }

// Load reads name's certificate and key, and ca.crt, from dir.
func Load(dir, name string) (*Identity, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	id := &Identity{dir: dir, name: name}
	creds, err := id.read()
	if err != nil {
		return nil, err
	}
	id.good = creds
	id.role = creds.role
	return id, nil
}

// Role returns the role in the certificate. A reload never changes it.
func (id *Identity) Role() Role { return id.role }

// Expiry returns when the certificate in use stops being valid.
func (id *Identity) Expiry() time.Time { return id.current().cert.Leaf.NotAfter }

// ServerConfig returns a new configuration that requires a
// certificate from a trusted CA; [CredentialOf] tells whose. The caller may change or
// clone it, for example to set NextProtos.
func (id *Identity) ServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		DynamicRecordSizingDisabled: true,
		// Resumption is off because a resumed session would skip the check against replaced certificates.
		SessionTicketsDisabled: true,
		// ClientCAs cannot be reloaded, so VerifyConnection checks the chain.
		ClientAuth: tls.RequireAnyClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return &id.current().cert, nil
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := id.verifyPeer(state)
			return err
		},
	}
}

// ClientConfig returns a new configuration that accepts only a server with a
// node certificate from a trusted CA, whatever host name was dialled.
func (id *Identity) ClientConfig() *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, // VerifyConnection checks the chain and role in place of a host name.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert := &id.current().cert
			// The server's refusal would not say why.
			return cert, checkExpiry(id.name, cert.Leaf.NotAfter, time.Now())
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			role, err := id.verifyPeer(state)
			if err == nil && role != Node {
				return fmt.Errorf("the server has a %s certificate, not a node's", role)
			}
			return err
		},
	}
}

func (id *Identity) verifyPeer(state tls.ConnectionState) (Role, error) {
	if len(state.PeerCertificates) == 0 {
		return 0, errors.New("the peer sent no certificate")
	}
	role, err := verify(state.PeerCertificates[0], id.current().roots)
	if err != nil {
		return 0, UntrustedError{err}
	}
	return role, nil
}

// ExplainRefusal adds the possible causes to the error of a read, if that shows that the server refused this certificate.
// TLS has no way for the server to say which it was.
func (id *Identity) ExplainRefusal(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "remote error" {
		return err
	}
	causes := "it does not trust the CA that signed it, or by its clock the certificate is not valid"
	if id.role == Host || id.role == Service {
		causes += ", or it runs the first release, which knows no " + id.role.String() + " certificates"
	}
	return fmt.Errorf("the node refused the certificate for %q: %s", id.name, causes)
}

// UntrustedError reports that a handshake refused the peer's certificate.
type UntrustedError struct{ error }

// current returns the credentials on disk, or the last good ones if those are unusable.
func (id *Identity) current() *credentials {
	id.mu.Lock()
	defer id.mu.Unlock()
	creds, err := id.read()
	if err == nil && creds.role != id.role {
		err = fmt.Errorf("%s is now a %s certificate", certPath(id.dir, id.name), creds.role)
	}
	switch {
	case err == nil:
		id.good = creds
		id.lastRefusal = ""
	case err.Error() != id.lastRefusal:
		id.lastRefusal = err.Error()
		slog.Warn("keeping the previous certificates", "error", err)
	}
	return id.good
}

func (id *Identity) read() (*credentials, error) {
	caFile := certPath(id.dir, caName)
	certFile := certPath(id.dir, id.name)
	keyFile := keyPath(id.dir, id.name)
	var texts [3]string
	for i, path := range []string{caFile, certFile, keyFile} {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("load the certificate for %s (`tlogfs certs` makes one): %w", id.name, err)
		}
		texts[i] = string(text)
	}
	creds := &credentials{files: files{ca: texts[0], cert: texts[1], key: texts[2]}}
	if id.good != nil && id.good.files == creds.files {
		return id.good, nil
	}
	var err error
	if creds.roots, err = parseRoots([]byte(creds.files.ca)); err != nil {
		return nil, fmt.Errorf("%s: %w", caFile, err)
	}
	if creds.cert, err = tls.X509KeyPair([]byte(creds.files.cert), []byte(creds.files.key)); err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	if holder := creds.cert.Leaf.Subject.CommonName; holder != id.name {
		return nil, fmt.Errorf("%s: the certificate is for %q, not %q", certFile, holder, id.name)
	}
	if creds.role, err = verify(creds.cert.Leaf, creds.roots); err != nil {
		return nil, fmt.Errorf("%s: %w", certFile, err)
	}
	return creds, nil
}

// parseRoots parses a bundle of CA certificates. It refuses a truncated bundle, whose last CA
// x509.CertPool.AppendCertsFromPEM would silently drop.
func parseRoots(bundle []byte) (*x509.CertPool, error) {
	roots := x509.NewCertPool()
	for {
		block, rest := pem.Decode(bundle)
		if block == nil {
			return nil, errors.New("expected a whole PEM certificate")
		}
		ca, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		roots.AddCert(ca)
		bundle = bytes.TrimSpace(rest)
		if len(bundle) == 0 {
			return roots, nil
		}
	}
}

// verify checks that leaf is unexpired and trusted, and returns its role.
func verify(leaf *x509.Certificate, roots *x509.CertPool) (Role, error) {
	name := leaf.Subject.CommonName
	if err := checkExpiry(name, leaf.NotAfter, time.Now()); err != nil {
		return 0, err
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return 0, fmt.Errorf("the certificate for %q was signed by another CA (%q)", name, leaf.Issuer.CommonName)
	}
	if err != nil {
		return 0, fmt.Errorf("the certificate for %q is not valid: %w", name, err)
	}
	credential, err := credentialIn(leaf)
	return credential.Role, err
}
