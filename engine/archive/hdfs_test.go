package archive_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

func TestHDFSRefusalsNameTheCause(t *testing.T) {
	err := locate(t, "hdfs://"+useHDFS(t).NameNodes[0]+"/not/ours").Check(t.Context())
	expectError(t, err, archive.ErrDenied, "/not/ours")

	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	at := locate(t, "hdfs://"+silent.Addr().String()+"/x?timeout=300ms")
	expectError(t, at.Check(t.Context()), archive.ErrTimeout)
	check(t, silent.Close())
	expectError(t, locate(t, at.String()).Check(t.Context()), nil, "connection refused")
}

func TestHDFSDataNodeDies(t *testing.T) {
	server := useHDFS(t)
	at := locate(t, server.URL(rand.Text()))
	l := mixedLog(1, 50*mib)
	killed := false
	made, err := archive.Copy(t.Context(), at, l.description(), archive.Progress{}, l.source(0), func(archive.Progress) error {
		if killed {
			return nil
		}
		killed = true
		t.Cleanup(func() { check(t, server.ReviveDataNodes()) })
		_, err := server.KillDataNode()
		return err
	})
	check(t, err)
	l.expectAt(t, at, made.Manifest[:])
}

func TestHDFSDataNodeHangs(t *testing.T) {
	server := useHDFS(t)
	at := locate(t, server.URL(rand.Text()))
	l := mixedLog(1, 30*mib)
	hash := l.copyTo(t, at)
	address, err := server.KillDataNode()
	check(t, err)
	defer func() { check(t, server.ReviveDataNodes()) }()
	silent, err := net.Listen("tcp", address)
	check(t, err)
	defer silent.Close()
	l.expectAt(t, locate(t, at.String()+"?timeout=12s"), hash)
}

func TestHDFSSweep(t *testing.T) {
	s := locate(t, useHDFS(t).URL(rand.Text())).Store()
	check(t, s.Put(t.Context(), store.TempName(), []byte("half a part")))
	check(t, s.Sweep(t.Context(), "."))
	expectEntries(t, s, ".")
}

func TestHDFSErasureCodingIsRefusedAtTheStart(t *testing.T) {
	server, dir := useHDFS(t), rand.Text()
	check(t, server.SetErasureCoded(dir, true))
	at := locate(t, server.URL(dir))
	expectError(t, at.Child("below").Check(t.Context()), nil, "erasure-coded", "hdfs ec -setPolicy -replicate")
	// A directory may get its policy after a job has begun.
	expectError(t, at.Store().Put(t.Context(), "part", randomBytes(3*mib)), nil, "erasure-coded")
	expectEntries(t, at.Store(), ".")

	check(t, server.PutErasureCoded(dir+"/copied"))
	_, _, err := at.Store().Get(t.Context(), "copied", 0, 1)
	expectError(t, err, nil, "erasure-coded")

	check(t, server.SetErasureCoded(dir+"/replicated", false))
	below, l := at.Child("replicated").Child("log"), mixedLog(1, 3*mib)
	check(t, below.Check(t.Context()))
	l.expectAt(t, below, l.copyTo(t, below))
}

// relay passes connections on to a NameNode. It calls allow before each piece of a request, and hangs up if that returns false.
func relay(t *testing.T, to string, allow func(request string) bool) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	pass := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		for buffer := make([]byte, 64<<10); err == nil; {
			var n int
			if n, err = client.Read(buffer); err != nil || !allow(string(buffer[:n])) {
				return
			}
			_, err = server.Write(buffer[:n])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	return listener.Addr().String()
}

func TestHDFSFailedUploadsLeaveNothing(t *testing.T) {
	server := useHDFS(t)
	for _, failure := range []string{"cancelled", "connection lost", "outage"} {
		t.Run(failure, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var away atomic.Bool
			address := relay(t, server.NameNodes[0], func(request string) bool {
				if !strings.Contains(request, "complete") {
					return !away.Load()
				}
				if failure == "cancelled" {
					cancel()
				}
				away.Store(failure == "outage")
				return false
			})
			url := server.URL(rand.Text())
			s := locate(t, strings.Replace(url, server.NameNodes[0], address, 1)).Store()
			expectError(t, s.Put(ctx, "part", randomBytes(mib)), nil)
			if away.Swap(false) {
				_, err := s.List(t.Context(), "elsewhere")
				check(t, err)
			}
			direct := locate(t, url).Store()
			cluster.Eventually(t, func() error {
				left, err := direct.List(t.Context(), ".")
				if len(left) > 0 {
					return fmt.Errorf("%v is left", left)
				}
				return err
			})
		})
	}
}

func startHDFS(t *testing.T, options stores.HDFSOptions) *stores.HDFS {
	server, err := stores.StartHDFS(t.TempDir(), options)
	stores.Require(t, err)
	t.Cleanup(server.Stop)
	stores.Setenv(t, server.Env())
	return server
}

func TestHDFSActiveNameNodeDies(t *testing.T) {
	needSlowStores(t)
	server := startHDFS(t, stores.HDFSOptions{DataNodes: 1, HA: true})
	active, err := server.DetachActive()
	check(t, err)
	defer active.Stop()
	at, l := locate(t, server.URL("logs")+"?timeout=60s"), mixedLog(1, 50*mib)
	hash := l.copyTo(t, at.Child("before"))

	// The copy is not retried, so it must ride out the time in which no NameNode is active.
	var failedOver chan error
	made, err := archive.Copy(t.Context(), at.Child("during"), l.description(), archive.Progress{}, l.source(0), func(archive.Progress) error {
		if failedOver != nil {
			return nil
		}
		failedOver = make(chan error, 1)
		time.AfterFunc(2*time.Second, func() { failedOver <- server.FailOver() })
		return active.Signal(syscall.SIGKILL)
	})
	check(t, err)
	check(t, <-failedOver)
	l.expectAt(t, at.Child("during"), made.Manifest[:])
	l.expectAt(t, at.Child("before"), hash)
}

func TestHDFSNameNodeHangs(t *testing.T) {
	server, dir := useHDFS(t), rand.Text()
	check(t, locate(t, server.URL(dir)).Store().Put(t.Context(), "key", []byte("data")))
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	// The addresses are tried in the order of their text, so the silent one comes first.
	site := "<configuration>"
	for name, value := range map[string]string{
		"dfs.nameservices": "ns", "dfs.ha.namenodes.ns": "a,b", "dfs.namenode.rpc-address.ns.a": silent.Addr().String(),
		"dfs.namenode.rpc-address.ns.b": strings.Replace(server.NameNodes[0], "127.0.0.1", "localhost", 1),
	} {
		site += fmt.Sprintf("<property><name>%s</name><value>\n  %s\n</value></property>", name, value)
	}
	conf := t.TempDir()
	check(t, os.WriteFile(filepath.Join(conf, "hdfs-site.xml"), []byte(site+"</configuration>"), 0o600))
	t.Setenv("HADOOP_CONF_DIR", conf)
	expectRange(t, locate(t, "hdfs://ns/archives/"+dir+"?timeout=12s").Store(), "key", []byte("data"), 0, 10)
}

func TestHDFSProtectionAndExpiringTickets(t *testing.T) {
	needSlowStores(t)
	for _, protection := range []string{"integrity", "privacy"} {
		t.Run(protection, func(t *testing.T) {
			server := startHDFS(t, stores.HDFSOptions{DataNodes: 1, Kerberos: true, Properties: []string{
				"dfs.data.transfer.protection=" + protection, "hadoop.rpc.protection=" + protection,
				"dfs.namenode.kerberos.principal=hdfs/_HOST@" + stores.Realm,
			}})
			const life = 5 * time.Second
			check(t, server.KDC.LimitTickets(life))
			at, l := locate(t, server.URL("logs")), mixedLog(2, 3*mib)
			hash := l.copyTo(t, at)
			check(t, server.KDC.ChangeClientKey())
			time.Sleep(life)
			l.expectAt(t, at, hash)
		})
	}
}

func TestHDFSWithHAAndKerberos(t *testing.T) {
	server := startHDFS(t, stores.HDFSOptions{DataNodes: 1, HA: true, Kerberos: true})
	at := locate(t, server.URL("logs"))
	l := mixedLog(2, 10*mib)
	check(t, at.Check(t.Context()))
	hash := l.copyTo(t, at.Child("before"))
	check(t, server.FailOver())
	l.expectAt(t, at.Child("before"), hash)
	l.expectAt(t, at.Child("after"), l.copyTo(t, at.Child("after")))

	conf := filepath.Join(t.TempDir(), "krb5.conf")
	check(t, os.WriteFile(conf, []byte("include "+os.Getenv("KRB5_CONFIG")+"\n[libdefaults]\n dns_canonicalize_hostname = fallback\n"), 0o600))
	t.Setenv("KRB5_CONFIG", conf)
	check(t, locate(t, server.URL("logs")).Check(t.Context()))

	tickets, err := server.KDC.Kinit()
	check(t, err)
	t.Setenv("KRB5_CLIENT_KTNAME", "")
	t.Setenv("KRB5CCNAME", "FILE:"+tickets)
	l.expectAt(t, locate(t, server.URL("logs/before")), hash)

	check(t, os.WriteFile(tickets, nil, 0o600))
	expectError(t, locate(t, server.URL("logs")).Check(t.Context()), archive.ErrDenied, "not a whole ticket cache")
	t.Setenv("KRB5CCNAME", filepath.Join(t.TempDir(), "none"))
	expectError(t, locate(t, server.URL("logs")).Check(t.Context()), archive.ErrDenied, "kinit")
}
