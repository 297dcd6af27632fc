package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// A shellTask is a shell command, timed at a size and at ten times that size.
type shellTask struct {
	id, title string
	size      int
	unit      string
	// setUp makes what the command needs at path. Tasks without one get a new path for each turn.
	setUp func(path string, size int) error
	// script is run by sh with the path, the size and the tlogfs program, and must print want(size).
	script string
	want   func(size int) string
	// onlyTlogfs marks a task that a plain directory cannot do.
	onlyTlogfs bool
	// clustered marks a task that is also timed on three nodes, because round trips dominate its time.
	clustered bool
}

var (
	echoTask = shellTask{
		id: "echo", title: "`echo >>` in a loop (the plain file is not synced)", size: 100, unit: "lines", clustered: true,
		script: `for i in $(seq "$2"); do echo "$i" >>"$1"; done; wc -l <"$1"`, want: strconv.Itoa,
	}
	listTask = shellTask{
		id: "ls", title: "`ls -l`", size: 1000, unit: "logs", setUp: createEmptyFiles, clustered: true,
		script: `ls -l "$1" | grep -c '^-'`, want: strconv.Itoa,
	}
)

func everydayRows() []row {
	last := func(size int) string { return line(size - 1) }
	var rows []row
	for _, c := range []shellTask{echoTask, listTask, {
		id: "tail", title: "`tail -n 1000`", size: 1_000_000, unit: "lines", setUp: appendLines,
		script: `tail -n 1000 "$1" | tail -n 1`, want: last,
	}, {
		id: "grep", title: "`grep`", size: 1_000_000, unit: "lines", setUp: appendLines,
		script: `grep -F "$(printf %09d $(($2 - 1)))" "$1"`, want: last,
	}, {
		id: "small-reads", title: "reads of 10 bytes", size: 2000, unit: "reads", setUp: appendLines,
		script: `dd if="$1" bs=10 status=none | tail -n 1`, want: last,
	}, {
		id: "lines-write", title: "`seq >>` under `framing=lines`", size: 100_000, unit: "lines", onlyTlogfs: true,
		script: `: >"$1" && setfattr -n user.tlog.framing -v lines "$1" && seq "$2" >>"$1" &&
			getfattr --absolute-names --only-values -n user.tlog.next "$1"`, want: strconv.Itoa,
	}, {
		id: "lines-read", title: "`wc -l` of a log with a record for each line", size: 1_000_000, unit: "lines", onlyTlogfs: true, setUp: createLineLog,
		script: `wc -l <"$1"`, want: strconv.Itoa,
	}, {
		id: "view", title: "`wc -l` of the view `@since=1h`", size: 1_000_000, unit: "lines", onlyTlogfs: true, setUp: createLineLog,
		script: `wc -l <"$1@since=1h"`, want: strconv.Itoa,
	}, {
		id: "json", title: "`wc -l` of the view `@json`", size: 100_000, unit: "lines", onlyTlogfs: true, setUp: createLineLog,
		script: `wc -l <"$1@json"`, want: strconv.Itoa,
	}} {
		rows = append(rows, c.row())
	}
	return slices.Concat(rows, cliRows(), replicaRows(), contentionRows())
}

func createEmptyFiles(dir string, count int) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return inParallel(count, func(i int) error { return file{path: filepath.Join(dir, strconv.Itoa(i))}.create() })
}

func (c shellTask) row() row {
	z := sizes{c.size, c.unit}
	r := row{id: c.id, title: "1 node, " + c.title, metrics: z.metrics()}
	r.contenders = []contender{onCluster(1, func(s *stage, one *cluster.Cluster) (turn, error) {
		return z.turn(s, c.in(s, one.Nodes[0].Mount))
	})}
	if c.clustered {
		r.title = "1 and 3 nodes, " + c.title
		three := onCluster(3, func(s *stage, three *cluster.Cluster) (turn, error) { return z.turn(s, c.in(s, three.Nodes[1].Mount)) })
		three.name = "tlogfs-cluster"
		r.contenders = append(r.contenders, three)
	}
	if !c.onlyTlogfs {
		r.contenders = append(r.contenders, contender{"file", func(s *stage) (turn, error) { return z.turn(s, c.in(s, s.group.Dir)) }})
	}
	return r
}

func (c shellTask) in(s *stage, dir string) func(size int) (timedWork, error) {
	return func(size int) (timedWork, error) {
		program, err := cluster.Binary()
		if err != nil {
			return nil, err
		}
		path := filepath.Join(dir, s.newName())
		if c.setUp != nil {
			if err := c.setUp(path, size); err != nil {
				return nil, err
			}
		}
		return func() (time.Duration, error) {
			var printed string
			elapsed, err := timed(func() (err error) {
				printed, err = s.output("sh", "-c", c.script, "sh", path, strconv.Itoa(size), program)
				return err
			})
			if want := strings.TrimSpace(c.want(size)); err == nil && printed != want {
				err = fmt.Errorf("%s printed %q, want %q", c.script, printed, want)
			}
			if c.setUp == nil {
				err = errors.Join(err, os.Remove(path))
			}
			return elapsed, err
		}, nil
	}
}
