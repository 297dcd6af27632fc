package client_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api"
	"github.com/tlogfs/tlogfs/engine/api/socket"
	"github.com/tlogfs/tlogfs/engine/client"
)

// TestMain runs a node for the examples. Failover is tested on real processes, in integration/api.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tlogfs")
	check(err)
	defer os.RemoveAll(dir)
	node, err := engine.Open(context.Background(), engine.Config{DataDir: dir})
	check(err)
	defer node.Close()
	listener, err := socket.Listen(socket.Path(dir))
	check(err)
	server := api.NewServer(node)
	defer server.Close()
	go func() { check(server.Serve(listener)) }()
	check(os.Setenv("TLOGFS_SOCKET", socket.Path(dir)))
	m.Run()
}

func TestImportsNoServerCode(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	check(err)
	for _, server := range []string{"tlogfs/tlog\n", "tlogfs/raftnode\n", "tlogfs/engine\n", "bbolt"} {
		if strings.Contains(string(imports), server) {
			t.Errorf("the client imports %s", server)
		}
	}
}

// The allocation count includes those of the node, which runs in this process.
func TestSendAllocatesForBatchesAndNotForRecords(t *testing.T) {
	const records = 100_000
	ctx := t.Context()
	record := make([]byte, 100)
	c := connect(ctx)
	defer c.Close()
	writer, err := c.Path(t.Name()).OpenWriter(ctx, client.WriterOptions{Create: true})
	check(err)
	allocations := testing.AllocsPerRun(1, func() {
		for range records {
			check(writer.Send(ctx, record))
		}
		check(writer.Flush(ctx))
	})
	check(writer.Close(ctx))
	if allocations > records/4 {
		t.Errorf("%.0f allocations for %d records", allocations, records)
	}
}
