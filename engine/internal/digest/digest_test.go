package digest_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func awaitDigest(t *testing.T, n *nodetest.Node, log tlog.ID, of string) {
	t.Helper()
	var got string
	nodetest.Eventually(t, "the digest is known", func() bool {
		got, _ = n.Attrs.GetXattr(t.Context(), meta.System, log, "user.tlog.digest")
		return got != ""
	})
	if want := fmt.Sprintf("%x", sha256.Sum256([]byte(of))); got != want {
		t.Errorf("the digest is %s, and should be %s", got, want)
	}
}

func TestClosingALogComputesItsDigest(t *testing.T) {
	nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
		n, large := nodes[0], strings.Repeat("x", 700_000)
		log, empty := n.Create("a", "one", large, large), n.Create("empty")
		_, err := n.Attrs.GetXattr(t.Context(), meta.System, log, "user.tlog.digest")
		nodetest.MustFail(t, err, errcode.NoAttribute)
		n.Set(log, "rotate", "a.1")
		n.Chmod(empty, 0o400)
		nodetest.Eventually(t, "the digest is computed unasked", func() bool { return n.State(log).KnownDigest() != nil })
		awaitDigest(t, nodes[1], log, "one"+large+large)
		awaitDigest(t, nodes[2], empty, "")
		_, err = n.Attrs.GetXattr(t.Context(), meta.Caller{UID: 1234, GID: 1234}, empty, "user.tlog.digest")
		nodetest.MustFail(t, err, errcode.Denied)
	})
}

func TestATrimVoidsTheDigest(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		log := n.Create("a", "one", "two")
		n.Chmod(log, 0o444)
		awaitDigest(t, n, log, "onetwo")
		n.Set(log, "retain.records", "0")
		nodetest.Eventually(t, "the log is trimmed", func() bool { return n.State(log).Size() == 0 })
		awaitDigest(t, n, log, "")
	})
}
