package kerberos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jcmturner/gokrb5/v8/config"
)

// load writes files, in which DIR stands for their directory, and reads krb5.conf and then later.conf.
func load(t *testing.T, files map[string]string) (*config.Config, error) {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "DIR", dir)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	p, err := readProfile(dir + "/krb5.conf:" + dir + "/later.conf")
	if err != nil {
		return nil, err
	}
	return p.config()
}

func TestIncludedFilesAreMerged(t *testing.T) {
	c, err := load(t, map[string]string{
		"krb5.conf": `# a comment
includedir DIR/conf.d/
[logging]
    default = FILE:/var/log/krb5libs.log
[libdefaults]
    dns_canonicalize_hostname = fallback
    qualify_shortname = ""
    rdns = off
include DIR/more
    default_realm = LATE.TEST
    udp_preference_limit = 1 # always TCP
[realms]
    A.TEST = {
        auth_to_local_names = {
            kdc = somebody
        }
        kdc = two.a.test:750
        kdc = https://proxy.a.test/KdcProxy
    }*
[domain_realm]
    A.test = A.TEST
`,
		"conf.d/crypto-policies": "[libdefaults]\r\npermitted_enctypes = aes256-cts-hmac-sha384-192, aes256-cts camellia256-cts-cmac\r\n",
		"conf.d/a.conf":          "[libdefaults]\ndefault_realm = A.TEST\n[realms]\nA.TEST = {\nkdc = one.a.test\n}\n",
		"conf.d/0.conf.rpmsave":  "[libdefaults]\ndefault_realm = OLD.TEST\n",
		"conf.d/.hidden.conf":    "[libdefaults]\ndefault_realm = HIDDEN.TEST\n",
		"more":                   "[realms]\nB.TEST =\n{\nkdc = [::1]\n}\n",
		"later.conf":             "[libdefaults]\nudp_preference_limit = 9\ndefault_tgs_enctypes = DEFAULT -aes -des3\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	want := config.New()
	want.LibDefaults.DefaultRealm = "A.TEST"
	want.LibDefaults.DNSLookupKDC = true
	want.LibDefaults.UDPPreferenceLimit = 1
	want.LibDefaults.DefaultTktEnctypeIDs = []int32{18, 20}
	want.LibDefaults.DefaultTGSEnctypeIDs = []int32{23}
	want.Realms = []config.Realm{{Realm: "A.TEST", KDC: []string{"one.a.test:88", "two.a.test:750"}}, {Realm: "B.TEST", KDC: []string{"[::1]:88"}}}
	want.DomainRealm = config.DomainRealm{"a.test": "A.TEST", ".a.test": "A.TEST"}
	if difference := cmp.Diff(want, c); difference != "" {
		t.Error(difference)
	}
}

func TestABadConfigurationIsNamed(t *testing.T) {
	for text, words := range map[string]string{
		"include DIR/krb5.conf":                        "includes itself",
		"includedir DIR/none":                          "none: no such file",
		"[realms]\n}":                                  "line 2",
		"[libdefaults]\nclockskew = some":              "clockskew",
		"[libdefaults]\npermitted_enctypes = camellia": "enctypes",
	} {
		if _, err := load(t, map[string]string{"krb5.conf": text}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gives %v, which should say %q", text, err, words)
		}
	}
}

// FuzzProfile leaves out includes, which would read any file of the machine.
func FuzzProfile(f *testing.F) {
	f.Add("[libdefaults]\nclockskew = 5m\npermitted_enctypes = DEFAULT -rc4\n[realms]\nA =\n{\nkdc = a\n}*\n[domain_realm]\na = A")
	f.Fuzz(func(t *testing.T, text string) {
		var p profile
		var at position
		for line := range strings.Lines(text) {
			if !p.addLine(&at, strings.TrimSpace(line)) {
				return
			}
		}
		if c, err := p.config(); err == nil && len(c.LibDefaults.DefaultTktEnctypeIDs) == 0 {
			t.Error("a configuration with no encryption type is accepted")
		}
	})
}
