package hdfs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// rereadAfter is how often the ticket cache is reread, so that a running node notices a new kinit.
const rereadAfter = time.Minute

// kerberos shares one login, and the tickets it gathers, between connections.
type kerberos struct {
	mu     sync.Mutex
	client *client.Client
	since  time.Time
}

func (k *kerberos) logIn() (*client.Client, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// A login with a keytab renews itself.
	if k.client != nil && (k.client.Credentials.HasKeytab() || time.Since(k.since) < rereadAfter) {
		return k.client, nil
	}
	fresh, err := newLogin()
	if err != nil {
		return nil, fmt.Errorf("%w: Kerberos: %w", store.ErrDenied, err)
	}
	k.client = fresh
	k.since = time.Now()
	return fresh, nil
}

func (k *kerberos) logOut() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.client != nil {
		k.client.Destroy()
		k.client = nil
	}
}

// newLogin logs in using the environment variables of MIT Kerberos.
func newLogin() (*client.Client, error) {
	conf, err := config.Load(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"))
	if _, harmless := errors.AsType[config.UnsupportedDirective](err); err != nil && !harmless {
		return nil, err
	}
	if name := strings.TrimPrefix(os.Getenv("KRB5_CLIENT_KTNAME"), "FILE:"); name != "" {
		keys, err := parseFile(name, "keytab", func(data []byte) (*keytab.Keytab, error) {
			keys := keytab.New()
			return keys, keys.Unmarshal(data)
		})
		if err != nil {
			return nil, err
		}
		if len(keys.Entries) == 0 {
			return nil, fmt.Errorf("%s holds no key", name)
		}
		first := keys.Entries[0].Principal
		login := client.NewWithKeytab(strings.Join(first.Components, "/"), first.Realm, keys, conf, client.DisablePAFXFAST(true))
		return login, login.Login()
	}
	name := strings.TrimPrefix(cmp.Or(os.Getenv("KRB5CCNAME"), fmt.Sprint("/tmp/krb5cc_", os.Getuid())), "FILE:")
	tickets, err := parseFile(name, "ticket cache", func(data []byte) (*credentials.CCache, error) {
		tickets := new(credentials.CCache)
		return tickets, tickets.Unmarshal(data)
	})
	if err != nil {
		return nil, fmt.Errorf("set KRB5_CLIENT_KTNAME, or run kinit with a FILE: cache: %w", err)
	}
	return client.NewFromCCache(tickets, conf, client.DisablePAFXFAST(true))
}

// parseFile parses a file that holds keys. It hides the parser's error, which may quote a key. It also turns
// a panic into an error, because the library indexes past the end of a file that kinit has only half written.
func parseFile[T any](name, kind string, parse func([]byte) (T, error)) (parsed T, err error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return parsed, err
	}
	defer func() {
		if recover() != nil || err != nil {
			err = fmt.Errorf("%s is not a whole %s", name, kind)
		}
	}()
	return parse(data)
}
