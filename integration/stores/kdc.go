package stores

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	// Realm is that of every KDC.
	Realm = "TLOGFS.TEST"
	// Service is the principal of HDFS, without its realm.
	Service = "hdfs/localhost"

	clientUser       = "tlogfs"
	servicePrincipal = Service + "@" + Realm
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
max_renewable_life = 7d
}
`

// KDC is MIT's Kerberos server, with a realm that holds HDFS and one client.
type KDC struct {
	Address      string // host:port
	ClientKeytab string // its path

	conf, serviceKeytab string

	prefix, dir string
	process     *process
}

// StartKDC starts a server that keeps its files in dir.
func StartKDC(dir string) (*KDC, error) {
	prefix, err := installed("krb5")
	if err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	k := &KDC{Address: address, conf: dir + "/krb5.conf", serviceKeytab: dir + "/hdfs.keytab", ClientKeytab: dir + "/client.keytab", prefix: prefix, dir: dir}
	if err := os.WriteFile(k.conf, fmt.Appendf(nil, krb5Conf, Realm, address, dir), 0o644); err != nil {
		return nil, err
	}
	for _, step := range [][]string{
		{"sbin/kdb5_util", "create", "-s", "-P", rand.Text()},
		{"sbin/kadmin.local", "addprinc", "-randkey", servicePrincipal},
		{"sbin/kadmin.local", "addprinc", "-randkey", "+requires_preauth", clientUser},
		{"sbin/kadmin.local", "ktadd", "-k", k.serviceKeytab, servicePrincipal},
		{"sbin/kadmin.local", "ktadd", "-k", k.ClientKeytab, clientUser},
	} {
		if err := k.run(step...); err != nil {
			return nil, err
		}
	}
	return k, k.Start()
}

// Start starts the server again after Stop.
func (k *KDC) Start() (err error) {
	if k.process, err = start(k.command("sbin/krb5kdc", "-n"), filepath.Join(k.dir, "kdc.log")); err != nil {
		return err
	}
	return k.process.await(func() error {
		conn, err := net.Dial("tcp", k.Address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Stop kills the server.
func (k *KDC) Stop() { k.process.stop() }

// Env returns the variables with which a client logs in from its keytab.
func (k *KDC) Env() []string {
	return []string{"KRB5_CONFIG=" + k.conf, "KRB5_CLIENT_KTNAME=" + k.ClientKeytab}
}

// LimitTickets sets how long the client's later tickets last.
func (k *KDC) LimitTickets(life time.Duration) error {
	return k.run("sbin/kadmin.local", "modprinc", "-maxlife", fmt.Sprintf("%.0f seconds", life.Seconds()), clientUser)
}

// ChangeClientKey makes the client's key invalid, and adds a new one to its keytab.
func (k *KDC) ChangeClientKey() error {
	return k.run("sbin/kadmin.local", "ktadd", "-k", k.ClientKeytab, clientUser)
}

// Kinit logs the client in, and returns the path of its ticket cache.
func (k *KDC) Kinit() (string, error) {
	cache := filepath.Join(k.dir, "tickets")
	return cache, k.run("bin/kinit", "-k", "-t", k.ClientKeytab, "-c", cache, clientUser)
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
