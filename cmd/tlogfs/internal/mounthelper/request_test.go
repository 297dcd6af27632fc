package mounthelper

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	relative, _ := filepath.Abs("c,d")
	for command, want := range map[string]map[string]string{
		"a:1,[::1]:2:/web/a:/b /mnt -o rw,certs=/c,name=h,_netdev,nofail,noatime,x-systemd.automount,comment=x": {
			"TLOGFS_SERVER": "a:1,[::1]:2", "TLOGFS_PATH": "/web/a:/b", "TLOGFS_CERTS": "/c", "TLOGFS_NAME": "h", "TLOGFS_READ_ONLY": "false",
		},
		`a:1 /mnt -n -o ro,certs="c,d",,name=h -oallow_other,Write_Timeout=1m,noexec -t tlogfs`: {
			"TLOGFS_SERVER": "a:1", "TLOGFS_CERTS": relative, "TLOGFS_NAME": "h", "TLOGFS_READ_ONLY": "true",
			"TLOGFS_ALLOW_OTHER": "true", "TLOGFS_WRITE_TIMEOUT": "1m", "TLOGFS_NO_EXEC": "true",
		},
		"a:1: /mnt -sv -o certs=/c,name=h,unheard-of": {"TLOGFS_SERVER": "a:1", "TLOGFS_CERTS": "/c", "TLOGFS_NAME": "h"},
	} {
		if r, err := Parse(strings.Fields(command)); err != nil || r.Dir != "/mnt" || !maps.Equal(r.Env, want) {
			t.Errorf("%s: got %+v, %v; want %v", command, r, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for command, want := range map[string]string{
		"a:1:/":                                   "a source and a mount point",
		"a:1:/ /mnt -o name=h":                    "certs=DIR",
		"a:1:/ /mnt -o certs=/c,name":             "name needs a value",
		"a:1:/ /mnt -o certs=/c,name=h,ro=0":      "takes no value",
		"a:1:/ /mnt -o certs=/c,name=h,alow":      `no option "alow"`,
		"a:1:/ /mnt -o certs=/c,name=h,remount":   "unmount it first",
		"a:1:/ /mnt -N /proc/1/ns/mnt -o certs=c": `"-N" is not supported`,
	} {
		if _, err := Parse(strings.Fields(command)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", command, err, want)
		}
	}
}
