package archives

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/colinmarc/hdfs/v2"
	"github.com/minio/minio-go/v7"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

// The tests share one MinIO and one HDFS, each started when first needed.
var (
	servers     *cluster.Group
	stopMinIO   = func() {}
	stopHDFS    = func() {}
	sharedMinIO = sync.OnceValues(func() (*stores.MinIO, error) {
		server, err := stores.StartMinIO(servers.Dir)
		if err == nil {
			stopMinIO = server.Stop
		}
		return server, err
	})
	sharedHDFS = sync.OnceValues(func() (*stores.HDFS, error) {
		server, err := stores.StartHDFS(servers.Dir, stores.HDFSOptions{})
		if err == nil {
			stopHDFS = server.Stop
		}
		return server, err
	})
)

func TestMain(m *testing.M) {
	var err error
	servers, err = cluster.NewGroup("")
	// These tests mostly wait, so the number of cores is too low a default.
	if err := errors.Join(err, flag.Set("test.parallel", "4")); err != nil {
		panic(err)
	}
	defer servers.Close()
	m.Run()
	stopMinIO()
	stopHDFS()
}

// store is an unused archive root, with functions that reach its objects without tlogfs. An object's name is the path of its URL.
type store struct {
	root   string
	env    []string
	open   func(name string) (io.ReadCloser, error)
	put    func(name string, data []byte) error
	remove func(name string) error
}

func pathOf(t *testing.T, address string) string {
	t.Helper()
	parsed, err := url.Parse(address)
	cluster.Must(t, err)
	return parsed.Path
}

func fileStore(t *testing.T) store {
	return store{
		root: "file://" + t.TempDir(),
		open: func(name string) (io.ReadCloser, error) { return os.Open(name) },
		put: func(name string, data []byte) error {
			return errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, data, 0o600))
		},
		remove: os.Remove,
	}
}

func minioServer(t *testing.T) *stores.MinIO {
	server, err := sharedMinIO()
	stores.Require(t, err)
	return server
}

func s3Store(t *testing.T) store {
	server := minioServer(t)
	prefix := rand.Text()
	ctx := context.Background()
	key := func(name string) string { return strings.TrimPrefix(name, "/") }
	remove := func(name string) error {
		return server.Client.RemoveObject(ctx, stores.Bucket, key(name), minio.RemoveObjectOptions{})
	}
	t.Cleanup(func() {
		for object := range server.Client.ListObjects(ctx, stores.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
			cluster.Must(t, errors.Join(object.Err, remove(object.Key)))
		}
	})
	return store{
		root: server.URL(prefix), env: server.Env(), remove: remove,
		open: func(name string) (io.ReadCloser, error) {
			return server.Client.GetObject(ctx, stores.Bucket, key(name), minio.GetObjectOptions{})
		},
		put: func(name string, data []byte) error {
			_, err := server.Client.PutObject(ctx, stores.Bucket, key(name), bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
			return err
		},
	}
}

// proxiedStore is S3 behind a proxy, with a short timeout.
func proxiedStore(t *testing.T, timeout string) (store, *stores.Proxy) {
	s := s3Store(t)
	proxy := minioServer(t).StartProxy()
	t.Cleanup(proxy.Stop)
	s.root = proxy.URL(path.Base(pathOf(t, s.root))) + "&timeout=" + timeout
	return s, proxy
}

func hdfsServer(t *testing.T) *stores.HDFS {
	server, err := sharedHDFS()
	stores.Require(t, err)
	return server
}

func hdfsStore(t *testing.T) store {
	server := hdfsServer(t)
	s := store{root: server.URL(rand.Text()), env: server.Env()}
	options := hdfs.ClientOptions{Addresses: server.NameNodes}
	for _, variable := range s.env {
		if user, ok := strings.CutPrefix(variable, "HADOOP_USER_NAME="); ok {
			options.User = user
		}
	}
	client, err := hdfs.NewClient(options)
	cluster.Must(t, err)
	t.Cleanup(func() { cluster.Must(t, errors.Join(client.RemoveAll(pathOf(t, s.root)), client.Close())) })
	s.open = func(name string) (io.ReadCloser, error) { return client.Open(name) }
	s.remove = client.Remove
	s.put = func(name string, data []byte) error {
		if err := errors.Join(client.MkdirAll(path.Dir(name), 0o700), client.RemoveAll(name)); err != nil {
			return err
		}
		file, err := client.Create(name)
		if err != nil {
			return err
		}
		_, err = file.Write(data)
		// Close fails until the last block is replicated.
		return errors.Join(err, cluster.WaitFor(cluster.Patience, file.Close))
	}
	return s
}

func eachStore(t *testing.T, test func(*testing.T, store)) {
	t.Run("file", func(t *testing.T) { test(t, fileStore(t)) })
	t.Run("s3", func(t *testing.T) { test(t, s3Store(t)) })
	t.Run("hdfs", func(t *testing.T) { test(t, hdfsStore(t)) })
}

func (s store) read(t *testing.T, name string) []byte {
	t.Helper()
	object, err := s.open(name)
	cluster.Must(t, err)
	defer object.Close()
	data, err := io.ReadAll(object)
	cluster.Must(t, err)
	return data
}

// start returns a cluster that archives to the store.
func (s store) start(t *testing.T, nodes int, args ...string) *cluster.Cluster {
	t.Helper()
	return cluster.ForTest(t, cluster.Config{Nodes: nodes, Env: s.env, Args: append(args, "--archive-root", s.root)})
}

// run runs tlogfs with the store's credentials, and returns an error that holds its standard error if it fails.
func (s store) run(n *cluster.Node, stdout io.Writer, args ...string) error {
	cmd := n.Command(args...)
	var stderr strings.Builder
	cmd.Env = append(cmd.Env, s.env...)
	cmd.Stdout = stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return errors.Join(err, errors.New(stderr.String()))
	}
	return nil
}

func (s store) output(t *testing.T, n *cluster.Node, args ...string) string {
	t.Helper()
	var printed strings.Builder
	cluster.Must(t, s.run(n, &printed, args...))
	return printed.String()
}
