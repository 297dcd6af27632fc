package mount

import (
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestMountsKeepToTheirCertificates(t *testing.T) {
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	node := c.Nodes[0]
	mount := func(t *testing.T, terms certs.Terms) *cluster.Node {
		host, err := c.AddClient(terms)
		cluster.Must(t, err)
		cluster.Must(t, host.Start())
		return host
	}
	cluster.Must(t, os.MkdirAll(node.Path("web/sub"), 0o755))
	cluster.Must(t, os.Mkdir(node.Path("private"), 0o700))
	cluster.Must(t, echo(node.Path("private/secret"), "secret\n"))
	cluster.Must(t, echo(node.Path("web/log"), "first\n"))
	cluster.Must(t, os.Symlink("../private/secret", node.Path("web/peek")))
	web := mount(t, certs.Terms{Role: certs.Host, Path: "/web"})

	t.Run("a view follows no symlink out", func(t *testing.T) {
		equal(t, read(t, node.Path("web/peek@record=0")), "secret\n")
		_, err := os.ReadFile(web.Path("peek@record=0"))
		gives(t, err, syscall.EACCES)
	})

	t.Run("events cross the edge as creations and removals", func(t *testing.T) {
		events := watch(t, web.Path(), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_MODIFY)
		cluster.Must(t, echo(node.Path("private/guest"), "x"))
		cluster.Must(t, os.Rename(node.Path("private/guest"), node.Path("web/in")))
		events.await(t, unix.IN_CREATE, "in")
		cluster.Must(t, echo(node.Path("web/in"), "y"))
		events.await(t, unix.IN_MODIFY, "in")
		cluster.Must(t, os.Rename(node.Path("web/in"), node.Path("private/guest")))
		events.await(t, unix.IN_DELETE, "in")
	})

	t.Run("an open directory that is moved out is of no use", func(t *testing.T) {
		dir := open(t, web.Path("sub"), os.O_RDONLY)
		cluster.Must(t, os.Rename(node.Path("web/sub"), node.Path("private/sub")))
		cluster.Must(t, echo(node.Path("private/sub/new"), "x"))
		if fd, err := unix.Openat(int(dir.Fd()), "new", unix.O_RDONLY, 0); err == nil {
			unix.Close(fd)
			t.Error("a log outside the subtree was opened")
		}
	})

	t.Run("read-only", func(t *testing.T) {
		viewer := mount(t, certs.Terms{Role: certs.Host, Path: "/web", ReadOnly: true})
		equal(t, read(t, viewer.Path("log")), "first\n")
		gives(t, echo(viewer.Path("log"), "x"), syscall.EROFS)
		gives(t, os.Remove(viewer.Path("log")), syscall.EROFS)
		gives(t, unix.Flock(int(open(t, viewer.Path("log"), os.O_RDONLY).Fd()), unix.LOCK_EX|unix.LOCK_NB), syscall.EROFS)
	})

	t.Run("a service is one user", func(t *testing.T) {
		service := mount(t, certs.Terms{Role: certs.Service, UID: 4242, GID: 4242})
		equal(t, read(t, service.Path("web/log")), "first\n")
		gives(t, echo(service.Path("web/log"), "x"), syscall.EACCES)
		_, err := os.ReadFile(service.Path("private/secret"))
		gives(t, err, syscall.EACCES)
	})

	t.Run("a revoked host can use nothing that it has open", func(t *testing.T) {
		writer := open(t, web.Path("log"), os.O_WRONLY|os.O_APPEND)
		cluster.Must(t, write(writer, "second\n"))
		node.MustCLI(t, "revoke", web.Name)
		cluster.Must(t, web.WaitOutput("revoked"))
		cluster.Eventually(t, func() error { return os.Remove(node.Path("web/log")) }) // It is busy until the writer's node has let go.
		if write(writer, "third\n") == nil || echo(web.Path("other"), "x") == nil {
			t.Error("the host can still write")
		}
	})
}
