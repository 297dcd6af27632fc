package mount

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

var clients = flag.Bool("clients", false, "run every test on client mounts, in place of the members' own")

// onClients reports whether a test's mounts are to be client mounts.
func onClients(t *testing.T) bool {
	return *clients || strings.HasPrefix(t.Name(), "TestOnClientMounts/")
}

// daemonOf returns the process that serves a node's mount.
func daemonOf(n *cluster.Node) *cluster.Node { return cmp.Or(n.StandIn, n) }

// skipOnClients skips a test that has no meaning on a client mount.
func skipOnClients(t *testing.T, why string) {
	t.Helper()
	if onClients(t) {
		t.Skip("on a client mount, " + why)
	}
}

// TestOnClientMounts is a part of what -clients runs. It does not run in parallel, because some of these must not.
func TestOnClientMounts(t *testing.T) {
	if *clients {
		t.Skip("-clients runs all of these")
	}
	t.Run("records", TestTheLargestRecordIsOneRecordAtAnyAlignment)
	t.Run("offsets", TestAWriteThatContinuesItsHandleIsAnAppend)
	t.Run("locks", TestFcntlLocks)
	t.Run("events", TestChangesOfNamesRaiseEventsOnEveryNode)
	t.Run("removal", TestAWriterPreventsRemovalOnlyUnderTheNameThatItOpened)
	for _, script := range []string{"views", "reasons"} {
		t.Run(script, func(t *testing.T) { runScript(t, "testdata/"+script+".sh") })
	}
}

// withoutStandIns starts a cluster whose members mount it themselves, even under -clients.
func withoutStandIns(t *testing.T) *cluster.Cluster {
	cluster.Need(t, "fuse")
	return cluster.ForTest(t, cluster.Config{Metrics: true, Configure: func(n *cluster.Node) { n.Standalone = false }})
}

func addClient(t *testing.T, c *cluster.Cluster, terms certs.Terms, args ...string) *cluster.Node {
	t.Helper()
	client, err := c.AddClient(terms)
	cluster.Must(t, err)
	client.Args = args
	return client
}

func TestAClientThatCannotMountSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	c := withoutStandIns(t)
	node, host := c.Nodes[0], certs.Terms{Role: certs.Host}
	cluster.Must(t, errors.Join(os.MkdirAll(node.Path("apps/web"), 0o755), echo(node.Path("log"))))
	refused := func(client *cluster.Node, cause string) {
		t.Helper()
		cluster.WantText(t, client.Start(), cause)
		if _, err := os.Stat(client.Mount); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("after %q the mount point gives %v", cause, err)
		}
	}
	refused(addClient(t, c, certs.Terms{Role: certs.Host, Path: "/apps/web"}, "--path", "/apps"), `"/apps/web"`)
	refused(addClient(t, c, host, "--path", "nowhere"), `the path "/nowhere"`)
	refused(addClient(t, c, host, "--path", "/log"), "not a directory")
	refused(addClient(t, c, host, "--server", "no-port"), "is not HOST:PORT")

	revoked := addClient(t, c, host)
	node.MustCLI(t, "revoke", revoked.Name)
	refused(revoked, "has been revoked")

	expired := addClient(t, c, host)
	cluster.Must(t, host.IssueAt(time.Now().AddDate(-6, 0, 0), c.Certs, expired.Name))
	refused(expired, "expired on")

	foreign := addClient(t, c, host)
	foreign.Certs = filepath.Join(c.Dir, "foreign")
	refused(foreign, "`tlogfs certs` makes one")
	cluster.Must(t, host.Issue(foreign.Certs, foreign.Name))
	refused(foreign, "signed by another CA")
	both := read(t, filepath.Join(foreign.Certs, "ca.crt")) + read(t, filepath.Join(c.Certs, "ca.crt"))
	cluster.Must(t, os.WriteFile(filepath.Join(foreign.Certs, "ca.crt"), []byte(both), 0o644))
	refused(foreign, "the node does not accept the certificate")

	cluster.Must(t, node.Interrupt())
	refused(addClient(t, c, host), "connection refused")
}

func TestAReaderOnAClientHearsOfARotationThatNoNodeReported(t *testing.T) {
	t.Parallel()
	c := withoutStandIns(t)
	node, client := c.Nodes[0], addClient(t, c, certs.Terms{Role: certs.Host})
	cluster.Must(t, errors.Join(client.Start(), echo(node.Path("log"), "old\n")))
	// A descriptor in this process would be flushed by each child that it starts, which would wait for the paused daemon.
	reader, err := c.Group().Start("reader", []string{"tail", "-f", client.Path("log")}, nil)
	cluster.Must(t, err)
	defer reader.Kill()
	cluster.Must(t, reader.WaitOutput("old"))
	events := watch(t, client.Mount, nameEvents)

	cluster.Must(t, errors.Join(client.Pause(), node.Restart()))
	cluster.SetAttrs(t, node.Path("log"), "rotate=log.1")
	cluster.Must(t, client.Resume())
	events.awaitMove(t, "log", "log.1")
	events.await(t, syscall.IN_CREATE, "log")
}

func TestAClientMountsASubtreeReadOnlyAndStillGetsEvents(t *testing.T) {
	t.Parallel()
	c := withoutStandIns(t)
	node := c.Nodes[0]
	cluster.Must(t, errors.Join(os.MkdirAll(node.Path("apps/web"), 0o755), echo(node.Path("apps/web/log"), "one\n")))
	client := addClient(t, c, certs.Terms{Role: certs.Host, Path: "/apps"}, "--path", "apps/web/", "--read-only")
	cluster.Must(t, client.Start())
	log := client.Path("log")
	equal(t, read(t, log), "one\n")
	gives(t, echo(log, "two\n"), syscall.EROFS)
	gives(t, os.Remove(log), syscall.EROFS)
	gives(t, os.Mkdir(client.Path("dir"), 0o755), syscall.EROFS)

	events := watch(t, client.Mount, syscall.IN_CREATE)
	cluster.Must(t, echo(node.Path("apps/web/arrived")))
	events.await(t, syscall.IN_CREATE, "arrived")

	cli := func(args ...string) string {
		printed, _ := c.Group().Command(client.Binary, args...).CombinedOutput()
		return string(printed)
	}
	cluster.WantText(t, cli("status", log), "open")
	cluster.WantText(t, cli("cat", log), "give --certs and --name")
	equal(t, cli("cat", log, "--certs", client.Certs, "--name", client.Name), "one\n")
	equal(t, client.MustCLI(t, "cat", log), "one\n")

	cluster.WantText(t, get(t, client, "/metrics"), "tlogfs_mount_connected_nodes 1")
	cluster.WantText(t, get(t, client, "/readyz"), "ok")
	cluster.WantText(t, get(t, node, "/metrics"), "tlogfs_client_mounts 1")
	cluster.Must(t, client.Interrupt())
	_, err := os.Stat(log)
	gives(t, err, os.ErrNotExist)
}

func get(t *testing.T, n *cluster.Node, path string) string {
	t.Helper()
	response, err := http.Get(fmt.Sprint("http://", n.MetricsAddress(), path))
	cluster.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	cluster.Must(t, err)
	return string(body)
}

func TestWithAServicesCertificateEveryCallIsThatUsers(t *testing.T) {
	t.Parallel()
	c := withoutStandIns(t)
	node := c.Nodes[0]
	cluster.Must(t, errors.Join(os.Mkdir(node.Path("open"), 0o777), os.Chmod(node.Path("open"), 0o777)))
	client := addClient(t, c, certs.Terms{Role: certs.Service, UID: 4321, GID: 4321})
	cluster.Must(t, client.Start())
	gives(t, echo(client.Path("log")), syscall.EACCES)
	cluster.Must(t, echo(client.Path("open/log"), "x"))
	cluster.WantText(t, read(t, node.Path("open/log@json")), `"uid":4321`)
}
