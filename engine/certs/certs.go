// Package certs issues and loads the certificates that nodes and clients use
// for mutual TLS.
//
// A certificate directory holds ca.crt, ca.key, and NAME.crt and NAME.key for
// each name. Only [Issue] needs ca.key. ca.crt may hold several certificates,
// which is how a CA is replaced without downtime.
//
// A certificate's common name is its holder's name. The role is stored twice, as the organisational unit and
// in the extended key usages: only a node's certificate allows server authentication.
// What else it grants is in a URI among its alternative names; see [Credential].
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Role is what a certificate's holder may act as. The zero Role is none.
// A build refuses a role that it does not know, so whatever narrows or changes the meaning of a name needs a new one.
type Role int

const (
	// Node is a member of a cluster.
	Node Role = iota + 1
	// Client is the user of the nodes who has the certificate's name.
	Client
	// Service is a user whose ids are in the certificate.
	Service
	// Host is a machine that is trusted to say which of its users is calling.
	Host
)

// String returns the role as it is written in certificates.
func (r Role) String() string {
	switch r {
	case Node:
		return "node"
	case Client:
		return "client"
	case Service:
		return "service"
	case Host:
		return "host"
	default:
		return "unknown"
	}
}

func (r Role) keyUsages() []x509.ExtKeyUsage {
	if r == Node {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
}

// roleOf returns a certificate's role. The organisational unit and the key usages must agree on it.
func roleOf(cert *x509.Certificate) (Role, error) {
	serves := slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	for role := Node; role <= Host; role++ {
		if serves == (role == Node) && slices.Equal(cert.Subject.OrganizationalUnit, []string{role.String()}) {
			return role, nil
		}
	}
	return 0, fmt.Errorf("the certificate for %q is neither a node's nor a client's nor a host's", cert.Subject.CommonName)
}

// Peer returns the name and role of the other end of a completed handshake
// made with [Identity.ServerConfig] or [Identity.ClientConfig]. A peer with no
// valid role gives "" and the zero Role.
func Peer(state tls.ConnectionState) (name string, role Role) {
	if len(state.PeerCertificates) == 0 {
		return "", 0
	}
	leaf := state.PeerCertificates[0]
	role, err := roleOf(leaf)
	if err != nil {
		return "", 0
	}
	return leaf.Subject.CommonName, role
}

const (
	caName       = "ca"
	maxNameBytes = 63
)

// CheckName returns an error if name cannot be the name of a node or a client.
// Names become file names and appear in lists such as n1=HOST:PORT,n2=..., so
// they hold only ASCII letters, digits, '_', and '-' or '.' after the first.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(name) > maxNameBytes:
		return fmt.Errorf("the name %q is %d bytes long; the limit is %d", name, len(name), maxNameBytes)
	case strings.EqualFold(name, caName):
		return fmt.Errorf("the name %q is reserved for the certificate authority", name)
	case name[0] == '.' || name[0] == '-':
		return fmt.Errorf("the name %q starts with %q", name, name[0])
	}
	for _, c := range name {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && !strings.ContainsRune("-._", c) {
			return fmt.Errorf("the name %q contains %q; use ASCII letters, digits, '-', '.' and '_'", name, c)
		}
	}
	return nil
}
