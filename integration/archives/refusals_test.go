package archives

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

func TestBadDestinationsAreRefusedAtOnceAndSecretsStaySecret(t *testing.T) {
	t.Parallel()
	const wrongSecret = "not-the-secret-key"
	server := minioServer(t)
	s := s3Store(t)
	outside := t.TempDir()
	root := filepath.Join(outside, "root")
	cluster.Must(t, errors.Join(os.Mkdir(root, 0o755), os.Symlink(outside, filepath.Join(root, "absolute")), os.Symlink("..", filepath.Join(root, "relative"))))
	prefix := "s3://" + stores.Bucket + pathOf(t, s.root)
	c := cluster.ForTest(t, cluster.Config{
		Nodes: 3, Env: s.env,
		Args: []string{"--archive-root", s.root, "--archive-root", "file://" + root, "--archive-root", strings.Replace(s.root, stores.Bucket, "missing", 1)},
		Configure: func(n *cluster.Node) {
			if n.Name == "n3" {
				n.Env = append(n.Env, "AWS_SECRET_ACCESS_KEY="+wrongSecret)
			}
		},
	})
	good, wrongKey := c.Nodes[0], c.Nodes[2]
	closedLog(t, good.Path("log"), strings.NewReader("text"))

	var said []string
	for _, bad := range []struct {
		via         *cluster.Node
		destination string
		errno       syscall.Errno
		reason      string
	}{
		{good, "file://" + root + "/../elsewhere", syscall.EACCES, "outside the archive roots"},
		{good, "file://" + root + "/%2e%2e/elsewhere", syscall.EACCES, "outside the archive roots"},
		{good, "file://" + root + "-old", syscall.EACCES, "outside the archive roots"},
		{good, "file://" + root + "/absolute/elsewhere", syscall.EACCES, "outside the archive roots"},
		{good, "file://" + root + "/relative/elsewhere", syscall.EACCES, "outside the archive roots"},
		{good, prefix + "-old", syscall.EACCES, "outside the archive roots"},
		{good, prefix + "/../elsewhere", syscall.EACCES, "outside the archive roots"},
		{good, strings.Replace(prefix, stores.Bucket, "missing", 1), syscall.ENOENT, "not found"},
		{good, strings.Replace(prefix, "//", "//key:"+server.SecretKey+"@", 1), syscall.EINVAL, "bad archive URL"},
		{good, "elsewhere", syscall.EINVAL, "bad archive URL"},
		{wrongKey, prefix, syscall.EACCES, "access denied"},
	} {
		log := bad.via.Path("log")
		for _, attr := range []string{"archive", "export", "archive-on-close"} {
			began := time.Now()
			cluster.WantError(t, attr+" to "+bad.destination, cluster.SetAttr(log, attr, bad.destination), bad.errno)
			if took := time.Since(began); took > 5*time.Second {
				t.Errorf("refusing %s took %v", bad.destination, took)
			}
			cluster.WantText(t, cluster.Attr(t, log, "error"), bad.reason)
			cluster.Must(t, cluster.AttrIs(log, "state", "closed")())
			said = append(said, cluster.Attr(t, log, "status"))
		}
	}
	if names, err := os.ReadDir(outside); err != nil || len(names) != 1 {
		t.Errorf("beside the root there is now %v, %v", names, err)
	}

	// A replica that cannot read the archive keeps its segments.
	cluster.SetAttrs(t, good.Path("log"), "archive="+prefix+"/web")
	good.MustCLI(t, "wait", good.Path("log"), "archived", "--timeout=1m")
	cluster.Must(t, wrongKey.WaitOutput("keeping an archived log's segments"))
	cluster.Must(t, cluster.Holds(wrongKey.Path("log@local"), "text")())

	said = append(said, cluster.Attr(t, good.Path("log"), "status"), good.MustCLI(t, "status"))
	for _, n := range c.Nodes {
		cluster.Must(t, n.Stop())
		said = append(said, n.Output())
		cluster.Must(t, filepath.WalkDir(n.Data, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && entry.Name() != "reserve" {
				var stored []byte
				stored, err = os.ReadFile(path)
				said = append(said, string(stored))
			}
			return err
		}))
	}
	for _, text := range said {
		if strings.Contains(text, server.SecretKey) || strings.Contains(text, server.AccessKey) || strings.Contains(text, wrongSecret) {
			t.Errorf("there is a credential in %.500q", text)
		}
	}
}

func TestADirectoryWithoutHardLinksIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	// A tlogfs mount serves as a file system that has no hard links.
	root := cluster.ForTest(t, cluster.Config{Nodes: 1}).Nodes[0].Mount
	log := store{root: "file://" + root}.start(t, 1).Nodes[0].Path("log")
	closedLog(t, log, strings.NewReader("text"))
	cluster.WantError(t, "archiving", cluster.SetAttr(log, "archive", ""), syscall.EACCES)
	cluster.WantText(t, cluster.Attr(t, log, "error"), "must support hard links")
	if names, err := os.ReadDir(root); err != nil || len(names) > 0 {
		t.Errorf("the root holds %v, %v", names, err)
	}
}
