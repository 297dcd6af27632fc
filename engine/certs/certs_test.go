package certs

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("got error %v, want one containing %q", err, reason)
	}
}

func load(t *testing.T, dir, name string) *Identity {
	t.Helper()
	id, err := Load(dir, name)
	check(t, err)
	return id
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

// newDir has the nodes n1 and n2 and the client alice.
func newDir(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "certs")
	check(t, Issue(dir, Node, "n1", "n2"))
	check(t, Issue(dir, Client, "alice"))
	return dir
}

type side struct {
	state tls.ConnectionState
	err   error
}

func handshake(t *testing.T, serverConfig, clientConfig *tls.Config) (server, client side) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	defer dialled.Close()
	accepted, err := listener.Accept()
	check(t, err)
	defer accepted.Close()
	shake := func(conn *tls.Conn) side {
		err := conn.HandshakeContext(t.Context())
		return side{conn.ConnectionState(), err}
	}
	var wg sync.WaitGroup
	wg.Go(func() { server = shake(tls.Server(accepted, serverConfig)) })
	client = shake(tls.Client(dialled, clientConfig))
	wg.Wait()
	return server, client
}

func connect(t *testing.T, serverConfig, clientConfig *tls.Config) (server, client tls.ConnectionState) {
	t.Helper()
	s, c := handshake(t, serverConfig, clientConfig)
	check(t, s.err)
	check(t, c.err)
	return s.state, c.state
}

func TestHandshakeNamesBothEnds(t *testing.T) {
	dir := newDir(t)
	check(t, os.Remove(keyPath(dir, caName)))
	serverConfig := load(t, dir, "n1").ServerConfig().Clone()
	serverConfig.NextProtos = []string{"raft", "h2"}
	for name, role := range map[string]Role{"n2": Node, "alice": Client} {
		id := load(t, dir, name)
		clientConfig := id.ClientConfig()
		clientConfig.ServerName, clientConfig.NextProtos = "some.other.host", []string{"h2"}
		server, client := connect(t, serverConfig, clientConfig)
		if gotName, gotRole := Peer(server); gotName != name || gotRole != role || id.Role() != role {
			t.Errorf("%s is a %s, but loaded as a %s and was seen as %s %s", name, role, id.Role(), gotRole, gotName)
		}
		if gotName, gotRole := Peer(client); gotName != "n1" || gotRole != Node {
			t.Errorf("the server was seen as %s %s", gotRole, gotName)
		}
		if server.NegotiatedProtocol != "h2" || server.Version != tls.VersionTLS13 {
			t.Errorf("negotiated %q over %s", server.NegotiatedProtocol, tls.VersionName(server.Version))
		}
	}
	if name, role := Peer(tls.ConnectionState{}); name != "" || role == Node || role == Client {
		t.Errorf("no certificate was seen as %s %q", role, name)
	}
}

func TestStockClientVerifiesLocalNames(t *testing.T) {
	dir := newDir(t)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(read(t, certPath(dir, caName))))
	cert, err := tls.LoadX509KeyPair(certPath(dir, "alice"), keyPath(dir, "alice"))
	check(t, err)
	for _, host := range []string{"n1", "localhost", "127.0.0.1", "::1"} {
		connect(t, load(t, dir, "n1").ServerConfig(), &tls.Config{RootCAs: roots, ServerName: host, Certificates: []tls.Certificate{cert}})
	}
}

func TestHandshakeRefusals(t *testing.T) {
	dir, otherDir := newDir(t), newDir(t)
	node := load(t, dir, "n1")
	presenting := func(dir, name string) *tls.Config {
		cert, err := tls.LoadX509KeyPair(certPath(dir, name), keyPath(dir, name))
		check(t, err)
		return &tls.Config{Certificates: []tls.Certificate{cert}, InsecureSkipVerify: true}
	}
	check(t, Terms{Role: Node}.IssueAt(time.Now().Add(-leafLifetime-time.Hour), dir, "old"))
	ca, err := openCA(time.Now(), dir)
	check(t, err)
	mixed := leafTemplate(time.Now(), "mixed", Terms{Role: Node})
	mixed.ExtKeyUsage = Client.keyUsages()
	check(t, sign(dir, "mixed", mixed, &ca, false))

	for reason, config := range map[string]*tls.Config{
		"another CA":       presenting(otherDir, "n2"),
		"expired":          presenting(dir, "old"),
		"neither a node's": presenting(dir, "mixed"),
	} {
		server, _ := handshake(t, node.ServerConfig(), config)
		wantError(t, server.err, reason)
		_, client := handshake(t, config, node.ClientConfig())
		wantError(t, client.err, reason)
	}
	server, _ := handshake(t, node.ServerConfig(), &tls.Config{InsecureSkipVerify: true})
	wantError(t, server.err, "didn't provide a certificate")
	_, client := handshake(t, load(t, dir, "alice").ServerConfig(), node.ClientConfig())
	wantError(t, client.err, "has a client certificate")
}

func TestLoadSaysWhatIsWrong(t *testing.T) {
	dir, otherDir := newDir(t), newDir(t)
	install := func(fromDir, from, to string) {
		write(t, certPath(dir, to), read(t, certPath(fromDir, from)))
		write(t, keyPath(dir, to), read(t, keyPath(fromDir, from)))
	}
	install(dir, "n1", "copy")
	install(otherDir, "n2", "n2")
	write(t, keyPath(dir, "alice"), read(t, keyPath(dir, "n1")))
	check(t, Terms{Role: Node}.IssueAt(time.Now().Add(-leafLifetime-time.Hour), dir, "old"))
	for name, reason := range map[string]string{
		"absent": "absent.crt: no such file",
		"copy":   `is for "n1", not "copy"`,
		"n2":     "another CA",
		"alice":  "does not match",
		"old":    "expired on",
		"../n1":  "starts with",
	} {
		_, err := Load(dir, name)
		wantError(t, err, reason)
	}
}

func TestReloadKeepsTheLastGoodCertificate(t *testing.T) {
	dir := newDir(t)
	node := load(t, dir, "n1")
	serverConfig, clientConfig := node.ServerConfig(), load(t, dir, "n2").ClientConfig()
	serials := func() [2]string {
		server, client := connect(t, serverConfig, clientConfig)
		return [2]string{client.PeerCertificates[0].SerialNumber.String(), server.PeerCertificates[0].SerialNumber.String()}
	}
	first := serials()
	firstExpiry := node.Expiry()
	check(t, Terms{Role: Node}.IssueAt(time.Now().Add(time.Hour), dir, "n1", "n2"))
	renewed := serials()
	if renewed[0] == first[0] || renewed[1] == first[1] || !node.Expiry().After(firstExpiry) {
		t.Fatalf("serials were %v and are %v after renewal", first, renewed)
	}
	for _, path := range []string{certPath(dir, "n1"), keyPath(dir, "n1"), certPath(dir, caName)} {
		whole := read(t, path)
		write(t, path, whole[:len(whole)/2])
		if got := serials(); got != renewed {
			t.Errorf("with half of %s: serials %v, want %v", path, got, renewed)
		}
		write(t, path, whole)
	}
	check(t, os.Remove(keyPath(dir, "n1")))
	check(t, Issue(dir, Client, "n1"))
	if got := serials(); got != renewed {
		t.Errorf("after a change of role: serials %v, want %v", got, renewed)
	}
}

func TestCABundleReloads(t *testing.T) {
	dir, newCADir := newDir(t), newDir(t)
	oldCA, newCA := read(t, certPath(dir, caName)), read(t, certPath(newCADir, caName))
	write(t, certPath(newCADir, caName), newCA+oldCA)
	serverConfig, clientConfig := load(t, dir, "n1").ServerConfig(), load(t, newCADir, "n2").ClientConfig()
	write(t, certPath(dir, caName), oldCA+newCA)
	connect(t, serverConfig, clientConfig)
	write(t, certPath(dir, caName), oldCA+newCA[:100])
	connect(t, serverConfig, clientConfig)
	write(t, certPath(dir, caName), oldCA)
	server, _ := handshake(t, serverConfig, clientConfig)
	wantError(t, server.err, "another CA")
}

func TestIssue(t *testing.T) {
	dir := newDir(t)
	for _, name := range []string{caName, "n1", "alice"} {
		info, err := os.Stat(keyPath(dir, name))
		check(t, err)
		if info.Mode() != 0o600 {
			t.Errorf("%s.key has mode %v", name, info.Mode())
		}
	}
	wantError(t, Issue(dir, Node, "n3", "a/b"), "contains '/'")
	wantError(t, Issue(dir, Node, "n3", "alice"), "is a client certificate")
	check(t, os.Remove(keyPath(dir, caName)))
	wantError(t, Issue(dir, Node, "n3"), "ca.key")
	entries, err := os.ReadDir(dir)
	check(t, err)
	if len(entries) != 7 {
		t.Errorf("refused calls changed the directory: %v", entries)
	}
}

func TestConcurrentIssuersShareOneCA(t *testing.T) {
	dir := t.TempDir()
	names := []string{"a", "b", "c", "d"}
	var wg sync.WaitGroup
	for _, name := range names {
		wg.Go(func() {
			if err := Issue(dir, Node, name); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for _, name := range names {
		load(t, dir, name)
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"n1", "web-1.example.com", "_svc", strings.Repeat("x", 63)} {
		check(t, CheckName(name))
	}
	for name, reason := range map[string]string{
		"": "empty", "ca": "reserved", "..": "starts with", "-f": "starts with", "a,b": "contains ','",
		"a\x00": `contains '\x00'`, "é": "contains 'é'", strings.Repeat("x", 64): "limit is 63",
	} {
		wantError(t, CheckName(name), reason)
	}
}
