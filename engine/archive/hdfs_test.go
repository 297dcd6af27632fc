package archive_test

import (
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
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

func TestHDFSWithHAAndKerberos(t *testing.T) {
	server, err := stores.StartHDFS(t.TempDir(), stores.HDFSOptions{DataNodes: 1, HA: true, Kerberos: true})
	stores.Require(t, err)
	defer server.Stop()
	stores.Setenv(t, server.Env())
	at := locate(t, server.URL("logs"))
	l := mixedLog(2, 10*mib)
	check(t, at.Check(t.Context()))
	hash := l.copyTo(t, at.Child("before"))
	check(t, server.FailOver())
	l.expectAt(t, at.Child("before"), hash)
	l.expectAt(t, at.Child("after"), l.copyTo(t, at.Child("after")))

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
