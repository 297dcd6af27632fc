// Package kerberos keeps a client logged in, from the environment variables and files of MIT Kerberos.
//
// The library's own renewal is not used. It never reads a keytab again, and once a renewable ticket has expired,
// as during an outage of the KDC, it keeps trying to renew that ticket instead of logging in.
package kerberos

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// retryAfter is how long a ticket that is still valid is used after an attempt to replace it has failed.
const retryAfter = 30 * time.Second

// Login shares one ticket-granting ticket, and the tickets that it gathers, between connections. The zero value
// is ready to use, and needs no closing. Its lock is a leaf, and is held while the KDC is asked.
type Login struct {
	mu        sync.Mutex
	ticket    ticket
	tried     source // in the last attempt to get a ticket
	refreshAt time.Time
}

// ticket is a client with a ticket-granting ticket, which it does not renew.
type ticket struct {
	client  *client.Client
	expires time.Time
}

// Client returns a client that is logged in. It logs in again when a file has changed, or half of the ticket's
// life is over. While that fails, the old ticket is used until it expires.
func (l *Login) Client() (*client.Client, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	from, err := readSource()
	if err == nil && (!from.equal(l.tried) || !l.valid() || time.Now().After(l.refreshAt)) {
		err = l.refresh(from)
	}
	if err != nil && !l.valid() {
		return nil, err
	}
	return l.ticket.client, nil
}

func (l *Login) valid() bool { return time.Now().Before(l.ticket.expires) }

func (l *Login) refresh(from source) error {
	l.tried = from
	fresh, err := from.logIn()
	if err != nil {
		l.refreshAt = time.Now().Add(retryAfter)
		return err
	}
	l.ticket = fresh
	l.refreshAt = time.Now().Add(time.Until(fresh.expires) / 2)
	return nil
}

// source is all that a login is made from.
type source struct {
	profile  profile
	isKeytab bool // or else a ticket cache
	path     string
	content  []byte
}

func (s source) equal(other source) bool {
	return slices.Equal(s.profile, other.profile) && slices.Equal(s.content, other.content)
}

func readSource() (s source, err error) {
	if s.profile, err = readProfile(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")); err != nil {
		return s, badConfig(err)
	}
	name := os.Getenv("KRB5_CLIENT_KTNAME")
	s.isKeytab = name != ""
	name = cmp.Or(name, os.Getenv("KRB5CCNAME"), s.profile.defaultCache())
	var isFile bool
	if s.path, isFile = filePath(name); isFile {
		s.content, err = os.ReadFile(s.path)
	} else {
		err = fmt.Errorf("%s is not a file", name)
	}
	if err != nil {
		return s, denied(fmt.Errorf("%w; set KRB5_CLIENT_KTNAME to a keytab, or run kinit with KRB5CCNAME=FILE:/path", err))
	}
	return s, nil
}

// filePath returns the path in the name of a keytab or a ticket cache, unless that is of another type, such as KCM: or KEYRING:.
func filePath(name string) (path string, isFile bool) {
	kind, path, hasKind := strings.Cut(name, ":")
	if !hasKind || strings.Contains(kind, "/") {
		return name, true
	}
	return path, kind == "FILE" || kind == "WRFILE"
}

// defaultCache returns the configured ticket cache if that is a file, and otherwise MIT's default.
func (p profile) defaultCache() string {
	name := p.libDefault("default_ccache_name")
	if _, isFile := filePath(name); name == "" || !isFile {
		name = "/tmp/krb5cc_%{uid}"
	}
	uid := strconv.Itoa(os.Getuid())
	return strings.NewReplacer("%{uid}", uid, "%{euid}", uid, "%{USERID}", uid).Replace(name)
}

func denied(err error) error { return fmt.Errorf("%w: Kerberos: %w", store.ErrDenied, err) }
