package api

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// holder reaches some nodes with a certificate.
type holder struct {
	shell
	config client.Config
}

// issue runs `tlogfs certs`, and returns the holder of the new certificate, who has a copy of it and calls the given node.
func issue(t testing.TB, c *cluster.Cluster, n *cluster.Node, name string, flags ...string) holder {
	t.Helper()
	sh := shell{t, n}
	sh.ok(append([]string{"certs", c.Certs, name}, flags...)...)
	own := filepath.Join(t.TempDir(), "certs")
	must(t, os.CopyFS(own, os.DirFS(c.Certs)))
	return holder{sh, client.Config{Addresses: []string{n.Address()}, Certs: own, Name: name}}
}

func (h holder) args(args []string) []string {
	return append(args, "--server", strings.Join(h.config.Addresses, ","), "--certs", h.config.Certs, "--name", h.config.Name)
}

func (h holder) ok(args ...string) string {
	h.t.Helper()
	return h.shell.ok(h.args(args)...)
}

func (h holder) fails(code int, args ...string) string {
	h.t.Helper()
	return h.shell.fails(code, h.args(args)...)
}

func (h holder) via(n *cluster.Node) holder {
	h.config.Addresses = []string{n.Address()}
	return h
}

func TestHostsAndServices(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c, node := oneNode(t)
	operator := dialSocket(t, node)
	get(operator.Path("apps").Mkdir(ctx, 0o700))(t)
	get(operator.Path("apps/web").Mkdir(ctx, 0o777))(t)
	get(operator.Path("open").Mkdir(ctx, 0o777))(t)
	secret := get(operator.Path("apps/secret").Create(ctx, 0o666))(t)
	must(t, os.Symlink("../secret", node.Path("apps/web/peek")))
	appendTo(t, operator.Path("apps/web/log"), "first\n")

	t.Run("a host stays in its subtree", func(t *testing.T) {
		web := issue(t, c, node, "web1", "--host", "--path", "/apps/web")
		web.ok("mkdir", "/apps/web/sub")
		web.ok("append", "apps/web/sub/a", "x")
		web.ok("mv", "/apps/web/sub/a", "/apps/web/sub/../b")
		wantText(t, web.ok("export", "/apps/web/b", "--wait"), "file://")
		if status := web.ok("status"); !strings.Contains(status, "log") || strings.Contains(status, "secret") {
			t.Errorf("the host's status is:\n%s", status)
		}
		for _, args := range [][]string{
			{"ls"}, {"ls", "/apps"}, {"cat", "/apps/secret"}, {"cat", "/apps/missing"}, {"cat", "/apps/web/../secret"}, {"cat", "/apps/web/peek"},
			{"append", "/apps/web2", "x"}, {"append", "/apps/web/peek", "x"}, {"mv", "/apps/web/b", "/open/b"}, {"mv", "/apps/secret", "/apps/web/s"},
			{"mv", "/apps/web", "/apps/www"}, {"rm", "/apps/secret"}, {"export", "/apps/secret"}, {"status", "/apps/secret"}, {"watch", "/"},
		} {
			wantText(t, web.fails(4, args...), `outside "/apps/web"`)
		}
		byID := dial(t, web.config).ID(secret.Id)
		_, err := byID.Read(ctx, client.View{Local: true})
		wantError(t, err, errcode.Denied)
		_, err = byID.OpenWriter(ctx, client.WriterOptions{})
		wantError(t, err, errcode.Denied)
		wantEqual(t, get(dial(t, web.config).Cluster(ctx))(t).Nodes[0].Replicas, 0)
		wantText(t, issue(t, c, node, "lost", "--host", "--path", "/nowhere").fails(3, "ls", "/nowhere"), "does not exist")
	})

	t.Run("a host names its users, and none is the operator", func(t *testing.T) {
		whole := issue(t, c, node, "whole", "--host")
		whole.config.User = &client.User{UID: 1234, GID: 5, Groups: []uint32{6}}
		user := dial(t, whole.config)
		made := get(user.Path("open/by-user").Create(ctx, 0o644))(t)
		wantEqual(t, fmt.Sprint(made.Uid, made.Gid), "1234 5")
		_, err := user.Path("apps/secret").Stat(ctx)
		wantError(t, err, errcode.Denied)

		for _, uid := range []uint32{0, uint32(os.Geteuid())} {
			whole.config.User = &client.User{UID: uid}
			user = dial(t, whole.config)
			must(t, user.Path("apps/secret").SetXattr(ctx, "user.tlog.protect", "until-archived"))
			wantError(t, user.Path("apps/secret").RemoveXattr(ctx, "user.tlog.protect"), errcode.NotPermitted)
			wantError(t, user.DrainNode(ctx, "n1"), errcode.NotPermitted)
			wantError(t, user.Revoke(ctx, "web1"), errcode.NotPermitted)
		}
	})

	t.Run("a read-only host changes nothing", func(t *testing.T) {
		viewer := issue(t, c, node, "viewer", "--host", "--path", "apps/web/", "--read-only")
		wantEqual(t, viewer.ok("cat", "/apps/web/log"), "first\n")
		for _, args := range [][]string{
			{"append", "/apps/web/log", "x"}, {"append", "/apps/web/new", "x"}, {"close", "/apps/web/log"}, {"rm", "/apps/web/log"},
			{"mkdir", "/apps/web/new"}, {"mv", "/apps/web/log", "/apps/web/new"}, {"export", "/apps/web/log"},
			{"attr", "/apps/web/log", "rotate", "log.1"}, {"attr", "/apps/web/log", "pointer.p", "end"},
		} {
			wantText(t, viewer.fails(4, args...), "read-only")
		}
		_, err := dial(t, viewer.config).Path("/apps/web/log").Lock(ctx, client.LockOptions{})
		wantError(t, err, errcode.ReadOnly)
	})

	t.Run("a service is the user in its certificate", func(t *testing.T) {
		service := issue(t, c, node, "root", "--client", "--uid", "4242", "--gid", "77")
		service.config.User = &client.User{}
		made := get(dial(t, service.config).Path("open/by-service").Create(ctx, 0o644))(t)
		wantEqual(t, fmt.Sprint(made.Uid, made.Gid), "4242 77")
		service.fails(4, "cat", "apps/secret")
	})

	t.Run("flags that do not go together", func(t *testing.T) {
		for _, flags := range []string{"--host --client", "--path /a", "--client --read-only", "--uid 1", "--host --uid 1", "--client --gid 1",
			"--host --path=", "--host --path /a/../b", "--client --uid=-1", "--client --uid 4294967295"} {
			shell{t, node}.fails(2, append([]string{"certs", c.Certs, "bad"}, strings.Fields(flags)...)...)
		}
	})

	t.Run("a certificate of a CA that the node does not trust", func(t *testing.T) {
		foreign := holder{shell{t, node}, client.Config{Addresses: []string{node.Address()}, Certs: t.TempDir(), Name: "web1"}}
		must(t, certs.Issue(foreign.config.Certs, certs.Host, "web1"))
		must(t, cluster.AppendTo(filepath.Join(foreign.config.Certs, "ca.crt"), string(get(os.ReadFile(filepath.Join(c.Certs, "ca.crt")))(t))))
		wantText(t, foreign.fails(6, "ls"), "refused the certificate", "does not trust the CA")
	})

	t.Run("a connection ends when its certificate expires", func(t *testing.T) {
		const lifetime = 5 * 365 * 24 * time.Hour
		brief := holder{shell{t, node}, client.Config{Addresses: []string{node.Address()}, Certs: c.Certs, Name: "brief"}}
		must(t, certs.Terms{Role: certs.Host}.IssueAt(time.Now().Add(5*time.Second-lifetime), c.Certs, "brief"))
		brief.config.User = &client.User{}
		_, err := get(dial(t, brief.config).Path("apps/web/log").Read(ctx, client.View{End: true, Follow: true}))(t).Next()
		wantError(t, err, errcode.Denied)
		wantText(t, err.Error(), "expired")
		wantText(t, brief.fails(2, "ls"), "expired")
	})
}

// connected returns a channel that is closed when the holder's connection ends. A lock lasts exactly that long.
func (h holder) connected() <-chan struct{} {
	h.t.Helper()
	return get(dial(h.t, h.config).Path("log").Lock(h.t.Context(), client.LockOptions{Shared: true}))(h.t).Done()
}

func wantEnded(t *testing.T, connection <-chan struct{}, since time.Time) {
	t.Helper()
	select {
	case <-connection:
		t.Logf("a connection had ended after %v", time.Since(since))
	case <-time.After(time.Minute): // The package admission has the exact bound, on a clock that no load slows.
		t.Fatal("the connection has not ended")
	}
}

func TestRevocation(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--write-timeout", "5s"}})
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	sh := shell{t, n1}
	sh.ok("append", "log", "x")
	host, user, other := issue(t, c, n2, "web1", "--host"), issue(t, c, n1, "4242", "--client"), issue(t, c, n3, "web2", "--host")
	connections := []<-chan struct{}{host.connected(), user.connected()}
	follower := get(dial(t, host.config).Path("log").Read(t.Context(), client.View{End: true, Follow: true}))(t)
	must(t, n3.Stop())

	sh.ok("revoke", "WEB1", "4242")
	revoked := time.Now()
	renewed := issue(t, c, n2, "web1", "--host")
	for _, connection := range connections {
		wantEnded(t, connection, revoked)
	}
	_, err := follower.Next()
	wantError(t, err, errcode.Denied)
	wantText(t, err.Error(), "revoked")
	wantText(t, user.fails(4, "node", "ls"), "revoked")
	wantEqual(t, renewed.ok("cat", "log"), "x\n")
	wantText(t, sh.ok("revoke", "--list"), "web1", "4242")
	wantText(t, sh.fails(2, "revoke", "n2"), "is a node")

	// n3 has missed the revocation, and starts where nobody can tell it.
	must(t, n1.Pause())
	must(t, n2.Pause())
	must(t, n3.Spawn())
	cluster.Eventually(t, func() error { _, err := n3.CLI("cat", "--local", "log"); return err })
	wantText(t, host.via(n3).fails(6, "cat", "--local", "log"), "quorum", "revoked")
	must(t, n1.Resume())
	must(t, n2.Resume())
	must(t, n3.WaitReady())
	wantText(t, host.via(n3).fails(4, "cat", "--local", "log"), "revoked")

	// A node that is cut off cannot tell who has been revoked, so it ends every such connection.
	connection := other.connected()
	must(t, n1.Pause())
	must(t, n2.Pause())
	wantEnded(t, connection, time.Now())
	wantText(t, other.ok("node", "ls"), "n3")
	must(t, n1.Resume())
	must(t, n2.Resume())
}
