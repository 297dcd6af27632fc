package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func records(from, to int) (texts []string) {
	for i := from; i < to; i++ {
		texts = append(texts, fmt.Sprintf("%99d\n", i))
	}
	return texts
}

func TestReadersAndPointers(t *testing.T) {
	for _, nodes := range []int{1, 4} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			c := start(t, nodes, "--segment-size", "2048")
			cluster.Must(t, echo(c.Nodes[0].Path("log")))
			log, replicas := c.Nodes[0].Path("log"), cluster.Attr(t, c.Nodes[0].Path("log"), "nodes")
			if i := slices.IndexFunc(c.Nodes, func(n *cluster.Node) bool { return !strings.Contains(replicas, n.Name) }); nodes > 1 {
				log = c.Nodes[i].Path("log")
			}
			var killed *cluster.Node
			killLeader := func() {
				var err error
				killed, err = c.Leader(log)
				cluster.Must(t, err)
				killed.Kill()
			}
			rest := func(file *os.File, from, to int) {
				t.Helper()
				data, err := io.ReadAll(file)
				cluster.Must(t, err)
				equal(t, string(data), strings.Join(records(from, to), ""))
			}
			fromEmpty := open(t, log, os.O_RDONLY)
			rest(fromEmpty, 0, 0)
			cluster.Must(t, echo(log, records(0, 10)...))
			fromMiddle := open(t, log+"@record=5", os.O_RDONLY)
			rest(fromMiddle, 5, 10)
			cluster.Must(t, errors.Join(cluster.SetAttr(log, "pointer.slow", "7"), cluster.SetAttr(log, "pointer.fast", "end")))
			if nodes > 1 {
				killLeader()
			}
			cluster.Must(t, echo(log, records(10, 100)...))
			rest(fromEmpty, 0, 100)
			rest(fromMiddle, 10, 100)
			for i := range 100 {
				at := i * 37 % 100
				equal(t, read(t, fmt.Sprintf("%s@record=%d,before=%d", log, at, at+1)), records(at, at+1)[0])
			}
			if nodes == 1 {
				killLeader()
			}
			cluster.Must(t, killed.Start())
			equal(t, strings.Contains(cluster.Attr(t, log, "status"), `"name":"slow","record":7,"lag":93`), true)

			trimsTo := func(lowest, highest int) {
				cluster.Eventually(t, func() error {
					if first, _ := strconv.Atoi(cluster.Attr(t, log, "first")); first < lowest || first > highest {
						return fmt.Errorf("first is %d, want %d to %d", first, lowest, highest)
					}
					return nil
				})
			}
			cluster.Must(t, errors.Join(cluster.SetAttr(log, "pointer.slow", "7:40"), cluster.SetAttr(log, "pointer.fast", "end"), cluster.SetAttr(log, "retain.records", "30")))
			trimsTo(20, 40)
			rest(open(t, log+"@pointer=slow,before=41", os.O_RDONLY), 40, 41)
			_, err := os.ReadFile(log + "@record=0")
			gives(t, err, syscall.ERANGE)
		})
	}
}
