package archive_test

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tlogfs/tlogfs/integration/stores"
)

var slowStores = flag.Bool("slow-stores", false, "run the tests that start servers of their own, or wait for a session to expire")

func needSlowStores(t *testing.T) {
	if !*slowStores {
		t.Skip("it needs -slow-stores")
	}
}

// The tests share one MinIO and one HDFS, each started when first needed.
var (
	serversDir  string
	stopServers []func()

	sharedMinIO = sync.OnceValues(func() (*stores.MinIO, error) {
		server, err := stores.StartMinIO(serversDir)
		if err == nil {
			stopServers = append(stopServers, server.Stop)
		}
		return server, err
	})
	sharedHDFS = sync.OnceValues(func() (*stores.HDFS, error) {
		server, err := stores.StartHDFS(serversDir, stores.HDFSOptions{})
		if err == nil {
			stopServers = append(stopServers, server.Stop)
		}
		return server, err
	})
)

func TestMain(m *testing.M) {
	var err error
	if serversDir, err = os.MkdirTemp("", "tlogfs-stores"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(serversDir)
	m.Run()
	for _, stop := range stopServers {
		stop()
	}
}

func useMinIO(t testing.TB) *stores.MinIO {
	t.Helper()
	server, err := sharedMinIO()
	stores.Require(t, err)
	stores.Setenv(t, server.Env())
	return server
}

func useProxy(t *testing.T) *stores.Proxy {
	t.Helper()
	proxy := useMinIO(t).StartProxy()
	t.Cleanup(proxy.Stop)
	return proxy
}

func useHDFS(t testing.TB) *stores.HDFS {
	t.Helper()
	server, err := sharedHDFS()
	stores.Require(t, err)
	stores.Setenv(t, server.Env())
	return server
}

// eachStore runs test with the URL of an unused root in each kind of store.
func eachStore(t *testing.T, test func(t *testing.T, root string)) {
	t.Run("file", func(t *testing.T) { test(t, fmt.Sprintf("file://%s/new/root", t.TempDir())) })
	t.Run("s3", func(t *testing.T) { test(t, useMinIO(t).URL(rand.Text())) })
	t.Run("hdfs", func(t *testing.T) { test(t, useHDFS(t).URL(rand.Text())) })
}

// expectError checks that err is a kind, if one is given, and has the words in it.
func expectError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v %q", err, kind, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}
