package stores

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	realm            = "TLOGFS.TEST"
	clientUser       = "tlogfs"
	servicePrincipal = "hdfs/localhost@" + realm
)

const krb5Conf = `[libdefaults]
default_realm = %[1]s
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
udp_preference_limit = 1
[realms]
%[1]s = {
kdc = %[2]s
kdc_listen = %[2]s
kdc_tcp_listen = %[2]s
database_name = %[3]s/principals
key_stash_file = %[3]s/stash
}
`

// KDC is MIT's Kerberos server, with a realm that holds HDFS and one client.
type KDC struct {
	conf, serviceKeytab, clientKeytab string

	prefix, dir string
	process     *process
}

func startKDC(dir string) (*KDC, error) {
	prefix, err := installed("krb5")
	if err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	k := &KDC{conf: dir + "/krb5.conf", serviceKeytab: dir + "/hdfs.keytab", clientKeytab: dir + "/client.keytab", prefix: prefix, dir: dir}
	if err := os.WriteFile(k.conf, fmt.Appendf(nil, krb5Conf, realm, address, dir), 0o644); err != nil {
		return nil, err
	}
	for _, step := range [][]string{
		{"sbin/kdb5_util", "create", "-s", "-P", rand.Text()},
		{"sbin/kadmin.local", "addprinc", "-randkey", servicePrincipal},
		{"sbin/kadmin.local", "addprinc", "-randkey", "+requires_preauth", clientUser},
		{"sbin/kadmin.local", "ktadd", "-k", k.serviceKeytab, servicePrincipal},
		{"sbin/kadmin.local", "ktadd", "-k", k.clientKeytab, clientUser},
	} {
		if err := k.run(step...); err != nil {
			return nil, err
		}
	}
	if k.process, err = start(k.command("sbin/krb5kdc", "-n"), filepath.Join(dir, "kdc.log")); err != nil {
		return nil, err
	}
	return k, k.process.await(func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Kinit logs the client in, and returns the path of its ticket cache.
func (k *KDC) Kinit() (string, error) {
	cache := filepath.Join(k.dir, "tickets")
	return cache, k.run("bin/kinit", "-k", "-t", k.clientKeytab, "-c", cache, clientUser)
}

func (k *KDC) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(k.prefix, args[0]), args[1:]...)
	cmd.Env = []string{"KRB5_CONFIG=" + k.conf, "KRB5_KDC_PROFILE=" + k.conf}
	return cmd
}

func (k *KDC) run(args ...string) error {
	if output, err := k.command(args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", args[0], err, output)
	}
	return nil
}

func (k *KDC) hadoopProperties() []string {
	return []string{
		"hadoop.security.authentication=kerberos",
		"dfs.namenode.kerberos.principal=" + servicePrincipal,
		"dfs.namenode.keytab.file=" + k.serviceKeytab,
		"dfs.datanode.kerberos.principal=" + servicePrincipal,
		"dfs.datanode.keytab.file=" + k.serviceKeytab,
		"dfs.web.authentication.kerberos.principal=" + servicePrincipal,
		"dfs.block.access.token.enable=true",
		"dfs.data.transfer.protection=authentication",
		// This lets Hadoop's web servers run without certificates.
		"ignore.secure.ports.for.testing=true",
	}
}
