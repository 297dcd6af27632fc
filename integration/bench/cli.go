package main

import (
	"strconv"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// cliRows time the CLI beside the same work through the mount.
func cliRows() []row {
	const records = `getfattr --absolute-names --only-values -n user.tlog.next "$1"`
	const lineLog = `: >"$1" && setfattr -n user.tlog.framing -v lines "$1"`
	var rows []row
	for _, pair := range []struct {
		shellTask
		// cli is a script that does the same work through the CLI, whose path is in $3.
		cli string
	}{{
		shellTask{id: "cli-echo", title: "one line for each process", size: 10, unit: "lines",
			script: `for i in $(seq "$2"); do /bin/echo "$i" >>"$1"; done; ` + records},
		`for i in $(seq "$2"); do "$3" append "$1" "$i"; done; ` + records,
	}, {
		shellTask{id: "cli-append", title: "append a stream of lines, a record each", size: 1_000_000, unit: "lines",
			script: lineLog + ` && seq "$2" | cat >>"$1" && ` + records},
		`seq "$2" | "$3" append "$1" && ` + records,
	}, {
		shellTask{id: "cli-cat", title: "read lines, a record each", size: 1_000_000, unit: "lines", setUp: createLineLog, script: `cat "$1" | wc -l`},
		`"$3" cat "$1" | wc -l`,
	}, {
		shellTask{id: "cli-json", title: "read lines as JSON", size: 100_000, unit: "lines", setUp: createLineLog, script: `cat "$1@json" | wc -l`},
		`"$3" cat --json "$1" | wc -l`,
	}, {
		shellTask{id: "cli-ls", title: "a long listing", size: 100, unit: "logs", setUp: createEmptyFiles, script: `ls -l "$1" | grep -c '^-'`},
		`"$3" ls -l "$1" | grep -c '^-'`,
	}} {
		pair.want, pair.onlyTlogfs = strconv.Itoa, true
		r := pair.row()
		z := sizes{pair.size, pair.unit}
		viaCLI := pair.shellTask
		viaCLI.script = pair.cli
		second := onCluster(1, func(s *stage, one *cluster.Cluster) (turn, error) { return z.turn(s, viaCLI.in(s, one.Nodes[0].Mount)) })
		second.name = "tlogfs-cli"
		r.title += ", through the mount and the CLI"
		r.contenders = append(r.contenders, second)
		rows = append(rows, r)
	}
	return append(rows, mirrorRow())
}

func mirrorRow() row {
	z := sizes{1_000_000, "lines"}
	return row{
		id: "mirror", title: "`tlogfs mirror --once` between two clusters of 3 nodes, a record for each line", metrics: z.metrics(),
		contenders: []contender{onCluster(3, func(s *stage, source *cluster.Cluster) (turn, error) {
			target, err := s.startCluster(cluster.Config{Nodes: 3})
			if err != nil {
				return nil, err
			}
			// Each turn gets a new copy, and the script's two paths are in different mounts.
			mirror := shellTask{want: strconv.Itoa, setUp: createLineLog, script: `copy="` + target.Nodes[0].Mount + `/$$" &&
				"$3" mirror --once "$1" "$copy" 2>/dev/null && getfattr --absolute-names --only-values -n user.tlog.next "$copy"`}
			return z.turn(s, mirror.in(s, source.Nodes[0].Mount))
		})},
	}
}
