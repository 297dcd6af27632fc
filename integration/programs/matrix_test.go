package programs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// cell is one program under one event. An event whose name has a * happens on
// another node than the program's.
type cell struct {
	program, event string
	run            func(*site)
	// trims says that the cell needs small segments.
	trims bool
	// diskLoses says that the steps lose some lines on a disk too.
	diskLoses bool
	// mayRepeat allows the mount to repeat lines that the disk does not.
	mayRepeat bool

	// verdict is the cell's entry in the matrix, and empty if it did not run.
	verdict string
}

// TestMatrix runs every cell as KIND/PROGRAM/EVENT, and logs a matrix for each kind.
func TestMatrix(t *testing.T) {
	needPrograms(t)
	// imfile looks at its file again whenever a name changes in any directory
	// above it, which would hide a missing event. So the clusters are not in the
	// busy temporary directory, and all directories are made before any cell runs.
	config := cluster.Config{Nodes: 3, TempDir: installed("clusters")}
	defaults := cluster.ForTest(t, config)
	config.Args = []string{"--segment-size", fmt.Sprint(segmentLines * lineBytes)}
	smallSegments := cluster.ForTest(t, config)

	kinds := []struct {
		name  string
		cells []cell
	}{
		{"following", followingCells()},
		{"writing", writingCells()},
		{"restarting", restartingCells()},
		{"copying", copyingCells()},
	}
	t.Cleanup(func() {
		for _, kind := range kinds {
			t.Logf("%s (* is on another node):\n%s", kind.name, matrix(kind.cells))
		}
	})
	for _, kind := range kinds {
		for i := range kind.cells {
			c := &kind.cells[i]
			nodes := defaults
			if c.trims {
				nodes = smallSegments
			}
			t.Run(kind.name+"/"+c.program+"/"+c.event, func(t *testing.T) {
				dir := fmt.Sprint(kind.name, i)
				onDisk := filepath.Join(nodes.Dir, dir)
				// Cells take turns among the nodes, to spread the load.
				onLocal := nodes.Nodes[i%3].Path(dir)
				onRemote := nodes.Nodes[(i+1)%3].Path(dir)
				cluster.Must(t, errors.Join(os.Mkdir(onDisk, 0o755), os.Mkdir(onLocal, 0o755)))
				t.Parallel()
				c.verdict = "BROKEN"
				disk := c.runAt(t, &site{dirs: map[node]string{local: onDisk, remote: onDisk}})
				c.checkDisk(t, disk)
				mount := c.runAt(t, &site{dirs: map[node]string{local: onLocal, remote: onRemote}, mounted: true})
				c.checkMount(t, disk, mount)
			})
		}
	}
}

func needPrograms(t *testing.T) {
	if os.Getenv("TLOGFS_PROGRAMS") == "" {
		cluster.SkipUnlessCI(t, errors.New("run these tests with scripts/programs.sh"))
	}
	cluster.Need(t, "fuse", "busybox", "gzip", "java", "less", "logrotate", "logtail", "/usr/bin/python3", "rsync", "rsyslogd", "script", "tar")
	const ext4Magic = 0xef53
	var stat syscall.Statfs_t
	cluster.Must(t, syscall.Statfs(installed("clusters"), &stat))
	if stat.Type != ext4Magic {
		cluster.SkipUnlessCI(t, errors.New("the tests' cache is not on ext4: set TLOGFS_TEST_CACHE"))
	}
}

// half is a finished run of a cell at one site.
type half struct {
	outcome
	err        error
	complaints []string
}

func (c *cell) runAt(t *testing.T, s *site) half {
	group, err := cluster.NewGroup("")
	cluster.Must(t, err)
	s.group = group
	s.outcome = outcome{arrived: tally{}, trimmed: map[int]bool{}}
	c.run(s)
	result := half{outcome: s.outcome, err: s.err, complaints: s.complaints()}
	cluster.Must(t, group.Close())
	return result
}

// checkDisk ends the test unless the steps work on a disk, since otherwise the
// comparison would prove nothing.
func (c *cell) checkDisk(t *testing.T, disk half) {
	missing := disk.missing()
	if disk.err != nil || disk.arrived[disk.written-1] == 0 || len(missing) > 0 && !c.diskLoses {
		t.Fatalf("the cell is broken on a disk: %d of %d lines lost; error %v; %q", len(missing), disk.written, disk.err, disk.complaints)
	}
}

func (c *cell) checkMount(t *testing.T, disk, mount half) {
	lost, repeated := compare(disk.outcome, mount.outcome)
	var verdicts, reasons []string
	// The lines that arrived say nothing if a step failed before any were collected.
	if len(lost) > 0 && (mount.err == nil || len(mount.arrived) > 0) {
		verdicts = append(verdicts, fmt.Sprint("-", len(lost)))
		reasons = append(reasons, fmt.Sprintf("lost %d of %d lines, from line %d", len(lost), mount.written, lost[0]))
	}
	if len(repeated) > 0 && !c.mayRepeat {
		verdicts = append(verdicts, fmt.Sprint("+", len(repeated)))
		reasons = append(reasons, fmt.Sprintf("repeated %d of %d lines, from line %d", len(repeated), mount.written, repeated[0]))
	}
	if mount.err != nil {
		verdicts = append(verdicts, "ERROR")
		reasons = append(reasons, mount.err.Error())
	}
	if len(reasons) == 0 {
		c.verdict = "ok"
		return
	}
	c.verdict = strings.Join(verdicts, ",")
	t.Errorf("the mount differs from the disk: %s; the programs said %q", strings.Join(reasons, "; "), mount.complaints)
}

// matrix lays out the verdicts, a row for each program and a column for each
// event. -N is N lines lost, +N is N repeated, and ERROR is a step that failed.
func matrix(cells []cell) string {
	var programs, events []string
	verdicts := map[[2]string]string{}
	for _, c := range cells {
		if c.verdict == "" {
			continue
		}
		if !slices.Contains(programs, c.program) {
			programs = append(programs, c.program)
		}
		if !slices.Contains(events, c.event) {
			events = append(events, c.event)
		}
		verdicts[[2]string{c.program, c.event}] = c.verdict
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\t%s\n", strings.Join(events, "\t"))
	for _, program := range programs {
		fmt.Fprint(table, program)
		for _, event := range events {
			fmt.Fprint(table, "\t", cmp.Or(verdicts[[2]string{program, event}], "."))
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // Writing to a strings.Builder cannot fail.
	return text.String()
}
