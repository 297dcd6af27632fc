package admission_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/admission"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
)

var must, mustFail = nodetest.Must, nodetest.MustFail

// issue returns a credential that was issued a moment ago.
func issue(name string, terms certs.Terms) certs.Credential {
	time.Sleep(time.Microsecond)
	return certs.Credential{Name: name, Terms: terms, Issued: time.Now(), Expires: time.Now().Add(time.Hour)}
}

func host(name string) certs.Credential { return issue(name, certs.Terms{Role: certs.Host, Path: "/"}) }

func admit(t *testing.T, n *nodetest.Node, credential certs.Credential) *admission.Admission {
	t.Helper()
	a, err := n.Gate.Admit(t.Context(), credential)
	must(t, err)
	return a
}

func wantEnd(t *testing.T, a *admission.Admission, within time.Duration, code errcode.Code, reason string) {
	t.Helper()
	select {
	case <-a.Life.Done():
	case <-time.After(within):
		t.Fatalf("%s is still admitted after %v", a.Credential.Name, within)
	}
	err := context.Cause(a.Life)
	mustFail(t, err, code)
	if !strings.Contains(err.Error(), reason) {
		t.Errorf("the admission ended with %q, which lacks %q", err, reason)
	}
}

func TestRevocationEndsWhatWasIssuedBeforeIt(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		old, other := host("Web1"), admit(t, nodes[1], host("web2"))
		var admitted []*admission.Admission
		for _, n := range nodes {
			admitted = append(admitted, admit(t, n, old))
		}
		must(t, nodes[0].Gate.Revoke(t.Context(), meta.System, "wEb1", time.Time{}))
		renewed := host("Web1")
		for _, n := range nodes {
			_, err := n.Gate.Admit(t.Context(), old)
			mustFail(t, err, errcode.Denied)
			admit(t, n, renewed)
		}
		for _, a := range admitted {
			wantEnd(t, a, time.Second, errcode.Denied, "revoked")
		}
		time.Sleep(time.Minute)
		must(t, other.Life.Err())
	})
}

func TestRevocationCoversAnIssuerWhoseClockIsAhead(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		early := host("web")
		early.Issued = time.Now().Add(time.Minute)
		a := admit(t, n, early)
		must(t, n.Gate.Revoke(t.Context(), meta.System, "web", early.Issued.Add(time.Second)))
		wantEnd(t, a, time.Second, errcode.Denied, "revoked")
		must(t, n.Gate.Revoke(t.Context(), meta.System, "web", time.Time{}))
		mustFail(t, n.Gate.Check(early), errcode.Denied)
		mustFail(t, n.Gate.Revoke(t.Context(), meta.System, "web", time.Now().AddDate(1, 0, 0)), errcode.Invalid)
	})
}

func TestWhoAndWhatCanBeRevoked(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		revoke := func(c meta.Caller, name string) error { return n.Gate.Revoke(t.Context(), c, name, time.Time{}) }
		mustFail(t, revoke(meta.Caller{UID: 1000}, "web"), errcode.NotPermitted)
		mustFail(t, revoke(admit(t, n, host("web")).Caller, "web"), errcode.NotPermitted)
		mustFail(t, revoke(admit(t, n, issue("app", certs.Terms{Role: certs.Service})).Caller, "web"), errcode.NotPermitted)
		mustFail(t, revoke(meta.System, "N1"), errcode.Invalid)
		mustFail(t, revoke(meta.System, "a/b"), errcode.Invalid)
		must(t, revoke(admit(t, n, issue("0", certs.Terms{Role: certs.Client})).Caller, "web"))
	})
}

func TestRevocationNeedsClusterVersion2(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		mustFail(t, n.Gate.Revoke(t.Context(), meta.System, "web", time.Time{}), errcode.Unsupported)
	}, func(c *node.Config) { c.Build.Version = 1 })
}

func TestExpiryEndsAnAdmission(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		a := admit(t, n, host("web"))
		time.Sleep(time.Hour - time.Second)
		must(t, a.Life.Err())
		wantEnd(t, a, 2*time.Second, errcode.Denied, "expired")
	})
}

func TestAdmissionsOutliveALeaderButNotTheQuorum(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		a, peer := admit(t, nodes[2], host("web")), admit(t, nodes[2], issue("n1", certs.Terms{Role: certs.Node}))
		must(t, nodes[0].Close())
		time.Sleep(time.Minute)
		must(t, a.Life.Err())

		must(t, nodes[1].Close())
		wantEnd(t, a, 5*time.Second, errcode.Unavailable, "quorum")
		must(t, peer.Life.Err())
		_, err := nodes[2].Gate.Admit(t.Context(), host("web"))
		mustFail(t, err, errcode.Unavailable)
	})
}

func TestAHostsDirectoryIsItsPathWithNoSymlink(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		credential := issue("web", certs.Terms{Role: certs.Host, Path: "/web"})
		_, err := n.Gate.Admit(t.Context(), credential)
		mustFail(t, err, errcode.NotFound)

		_, err = n.Tree.Mkdir(t.Context(), meta.System, meta.Root, "web", 0o755)
		must(t, err)
		a := admit(t, n, credential)
		must(t, n.Rename("web", "secret"))
		wantEnd(t, a, time.Second, errcode.Unavailable, "moved")

		_, err = n.Tree.Symlink(t.Context(), meta.System, meta.Root, "web", "secret")
		must(t, err)
		_, err = n.Gate.Admit(t.Context(), credential)
		mustFail(t, err, errcode.NotDir)
	})
}
