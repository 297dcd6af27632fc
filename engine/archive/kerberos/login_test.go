package kerberos_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive/kerberos"
	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

var slowStores = flag.Bool("slow-stores", false, "run the tests that start a KDC")

func startKDC(t *testing.T) *stores.KDC {
	if !*slowStores {
		t.Skip("it needs -slow-stores")
	}
	kdc, err := stores.StartKDC(t.TempDir())
	stores.Require(t, err)
	t.Cleanup(kdc.Stop)
	stores.Setenv(t, kdc.Env())
	return kdc
}

// use gets a ticket for HDFS.
func use(login *kerberos.Login) error {
	client, err := login.Client()
	if err == nil {
		_, _, err = client.GetServiceTicket(stores.Service)
	}
	return err
}

func wantFailure(t *testing.T, err error, denied bool, words string) {
	t.Helper()
	if err == nil || errors.Is(err, store.ErrDenied) != denied || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, and want an error that says %q, with denied = %v", err, words, denied)
	}
}

const life = 6 * time.Second

func TestAKeytabOutlastsItsTicketsItsKeyAndAnOutage(t *testing.T) {
	kdc := startKDC(t)
	cluster.Must(t, kdc.LimitTickets(life))
	var login kerberos.Login
	for end := time.Now().Add(life + time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		cluster.Must(t, use(&login))
	}
	cluster.Must(t, errors.Join(kdc.ChangeClientKey(), kdc.ChangeClientKey()))
	time.Sleep(life)
	cluster.Must(t, use(&login))

	kdc.Stop()
	cluster.Must(t, use(&login))
	time.Sleep(life)
	wantFailure(t, use(&login), false, "cannot reach the KDC")
	cluster.Must(t, kdc.Start())
	cluster.Must(t, use(&login))

	stale, err := os.ReadFile(kdc.ClientKeytab)
	cluster.Must(t, errors.Join(err, kdc.ChangeClientKey(), os.WriteFile(kdc.ClientKeytab, stale, 0o600)))
	wantFailure(t, use(new(kerberos.Login)), true, kdc.ClientKeytab)
}

func TestATicketCacheExpiresAndIsReplaced(t *testing.T) {
	kdc := startKDC(t)
	cluster.Must(t, kdc.LimitTickets(life))
	cache, err := kdc.Kinit()
	cluster.Must(t, err)
	stores.Setenv(t, []string{"KRB5_CLIENT_KTNAME=", "KRB5CCNAME=" + cache})
	var login kerberos.Login
	cluster.Must(t, use(&login))
	cluster.Must(t, os.Truncate(cache, 10)) // This is how a node may find it during a kinit.
	cluster.Must(t, use(&login))
	_, err = kdc.Kinit()
	cluster.Must(t, err)
	time.Sleep(life + time.Second)
	wantFailure(t, use(&login), true, "expired at")
	_, err = kdc.Kinit()
	cluster.Must(t, err)
	cluster.Must(t, use(&login))
}

func TestALoginWithTheSettingsOfRHEL9(t *testing.T) {
	kdc := startKDC(t)
	for _, types := range []string{"aes256-cts-hmac-sha384-192 aes256-cts-hmac-sha1-96 camellia256-cts-cmac", "aes128-cts"} {
		dir := t.TempDir()
		for name, text := range map[string]string{
			"krb5.main":       "includedir " + dir + "\n[libdefaults]\n dns_canonicalize_hostname = fallback\n qualify_shortname = \"\"\n renew_lifetime = 7d\n",
			"crypto-policies": "[libdefaults]\npermitted_enctypes = " + types + "\n",
			"realm.conf":      fmt.Sprintf("[realms]\n%s = {\n kdc = %s\n}\n", stores.Realm, kdc.Address),
		} {
			cluster.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		t.Setenv("KRB5_CONFIG", filepath.Join(dir, "krb5.main"))
		cluster.Must(t, use(new(kerberos.Login)))
	}
}

func TestCredentialsThatCannotBeUsedAreNamed(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	cluster.Must(t, os.WriteFile(empty, nil, 0o600))
	for words, env := range map[string]string{
		"KCM: is not a file":       "KRB5CCNAME=KCM:",
		"not a whole ticket cache": "KRB5CCNAME=FILE:" + empty,
		"not a whole keytab":       "KRB5_CLIENT_KTNAME=" + empty,
		"no such file":             "KRB5_CLIENT_KTNAME=" + empty + ".not",
	} {
		stores.Setenv(t, []string{"KRB5_CONFIG=" + empty, "KRB5_CLIENT_KTNAME=", env})
		wantFailure(t, use(new(kerberos.Login)), true, words)
	}
	t.Setenv("KRB5_CONFIG", empty+".not")
	wantFailure(t, use(new(kerberos.Login)), false, "set KRB5_CONFIG")
}
