package programs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// deliveryTimeout bounds the wait for a line or a trim. The slowest reader is
// GNU tail -F, which on FUSE takes six seconds to see a rotation.
const deliveryTimeout = 20 * time.Second

const logName = "app.log"

// node says through which mount a step goes. On a disk both are the same.
type node int

const (
	// local is the node of the program under test.
	local node = iota
	remote
)

// site is where one half of a cell runs: a directory on a disk or on a mount.
// Once a step has failed, later steps do nothing, so a scenario is a plain list
// of steps.
//
// Only other processes open the logs. A descriptor of this one would be held
// for a moment by every process that another cell starts.
type site struct {
	outcome
	err error

	mounted bool
	dirs    map[node]string
	// group owns the processes, and a directory for their settings and state.
	group     *cluster.Group
	processes []*cluster.Process
	rotations int
}

func (s *site) step(what string, action func() error) {
	if s.err != nil {
		return
	}
	if err := action(); err != nil {
		s.err = fmt.Errorf("%s: %w", what, err)
	}
}

func (s *site) await(what string, condition func() error) {
	s.step(what, func() error { return cluster.WaitFor(deliveryTimeout, condition) })
}

func (s *site) log(at node) string { return filepath.Join(s.dirs[at], logName) }

func (s *site) scratch(name string) string { return filepath.Join(s.group.Dir, name) }

// scratchFile writes a file outside the directory under test and returns its path.
func (s *site) scratchFile(name, text string) string {
	s.step("write "+name, func() error { return os.WriteFile(s.scratch(name), []byte(text), 0o600) })
	return s.scratch(name)
}

// start returns nil if this step or an earlier one failed.
func (s *site) start(command ...string) (p *cluster.Process) {
	s.step("start "+command[0], func() (err error) {
		p, err = s.group.Start(fmt.Sprint("process", len(s.processes)), command, []string{"LC_ALL=C"})
		if err == nil {
			s.processes = append(s.processes, p)
		}
		return err
	})
	return p
}

// run runs a command to its end, and returns what it printed.
func (s *site) run(command ...string) string {
	p := s.start(command...)
	if p == nil {
		return ""
	}
	s.finish(filepath.Base(command[0]), p.Wait)
	return p.Output()
}

// finish waits for a process to end. It leaves the process's output out of the
// error, because complaints has the part that matters.
func (s *site) finish(what string, wait func() error) {
	s.step(what, func() error {
		if err := wait(); err != nil {
			summary, _, _ := strings.Cut(err.Error(), ":\n")
			return errors.New(summary)
		}
		return nil
	})
}

// nextLines returns lines that no one has written yet.
func (s *site) nextLines(count int) []string {
	if s.err != nil {
		return nil
	}
	lines := make([]string, count)
	for i := range lines {
		lines[i] = line(s.written + i)
	}
	s.written += count
	return lines
}

// append adds new lines to the log with O_APPEND, and creates it if need be.
func (s *site) append(at node, count int) {
	s.appendText(s.log(at), strings.Join(s.nextLines(count), "\n")+"\n")
}

// appendText writes ten lines at a time, so that no record ends inside a line.
func (s *site) appendText(path, text string) {
	input := s.scratchFile("input", text)
	s.run("dd", "if="+input, "of="+path, fmt.Sprint("bs=", 10*lineBytes), "oflag=append", "conv=notrunc", "status=none")
}

// collectFiles counts the lines of every file in the directory as arrived.
func (s *site) collectFiles() {
	s.arrived.add(s.run("find", s.dirs[local], "-type", "f", "-exec", "gzip", "-cdf", "{}", "+"))
}

var complaintWords = []string{"error", "cannot", "can't", "fail", "truncated", "not permitted", "busy", "stale", "warning"}

// complaints returns the first few errors that the programs printed.
func (s *site) complaints() (found []string) {
	const most, longest = 3, 200
	shorten := strings.NewReplacer(s.dirs[local]+"/", "", s.dirs[remote]+"/", "")
	for _, p := range s.processes {
		for text := range strings.Lines(linePattern.ReplaceAllString(p.Output(), "")) {
			text = shorten.Replace(strings.TrimSpace(text))
			text = text[:min(len(text), longest)]
			mentions := func(word string) bool { return strings.Contains(strings.ToLower(text), word) }
			if len(found) < most && slices.ContainsFunc(complaintWords, mentions) && !slices.Contains(found, text) {
				found = append(found, text)
			}
		}
	}
	return found
}
