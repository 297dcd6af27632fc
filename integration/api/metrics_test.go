package api

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/certs"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func fetch(t testing.TB, n *cluster.Node, path string) string {
	t.Helper()
	response, err := http.Get("http://" + n.MetricsAddress() + path)
	must(t, err)
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, get(io.ReadAll(response.Body))(t))
}

func TestMetricsAndSystemdNotices(t *testing.T) {
	c := cluster.UnstartedForTest(t, cluster.Config{Metrics: true})
	node := c.Nodes[0]
	noticePath := filepath.Join(c.Dir, "notify")
	systemd := get(net.ListenPacket("unixgram", noticePath))(t)
	defer systemd.Close()
	notice := func() string {
		text := make([]byte, 100)
		must(t, systemd.SetReadDeadline(time.Now().Add(cluster.Patience)))
		n, _, err := systemd.ReadFrom(text)
		must(t, err)
		return string(text[:n])
	}
	node.Standalone, node.Env = false, []string{"NOTIFY_SOCKET=" + noticePath}
	must(t, node.Start())
	wantEqual(t, notice(), "READY=1\nSTATUS=ready")

	sh := shell{t, node}
	sh.feed(numbered(0, 7), "append", "log")
	sh.ok("attr", "log", "pointer.p", "2")
	sh.fails(5, "append", "log", "x", "--if-next", "0")
	metrics := fetch(t, node, "/metrics")
	wantText(t, metrics, "tlogfs_appended_records_total 7\n", "tlogfs_append_failures_total 1\n", "tlogfs_append_duration_seconds_count 2\n",
		"tlogfs_pointer_lag_records 5\n", "tlogfs_pointer_held_bytes 50\n", "tlogfs_logs 1\n", "tlogfs_quorum 1\n")
	wantText(t, fetch(t, node, "/debug/pprof/goroutine?debug=1"), "200 goroutine profile")

	// The manual and the alert rules name every metric, and no other.
	host := get(c.AddClient(certs.Terms{Role: certs.Host}))(t)
	must(t, host.Start())
	metrics += fetch(t, host, "/metrics")
	manual := string(get(os.ReadFile("../../docs/monitoring.md"))(t))
	for _, name := range regexp.MustCompile(`\b(?:tlogfs|process)_[a-z_]+`).FindAllString(manual+string(get(os.ReadFile("../../docs/alerts.yml"))(t)), -1) {
		wantText(t, metrics, "\n"+name)
	}
	for _, match := range regexp.MustCompile(`# TYPE (tlogfs_\w+)`).FindAllStringSubmatch(metrics, -1) {
		wantText(t, manual, match[1])
	}
	must(t, node.Stop())
	wantEqual(t, notice(), "STOPPING=1")
}
