package programs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// installed returns the path of something that scripts/programs.sh installs.
func installed(name string) string { return filepath.Join(os.Getenv("TLOGFS_PROGRAMS"), name) }

// rsyslogd returns the command that runs rsyslog in the foreground with rules,
// which may use the template "bare". It keeps its state in the site's group.
func (s *site) rsyslogd(rules string) []string {
	config := s.scratchFile("rsyslog.conf", fmt.Sprintf(`
		global(workDirectory=%q)
		template(name="bare" type="string" string="%%msg%%\n")
		%s`, s.group.Dir, rules))
	return []string{"rsyslogd", "-n", "-f", config, "-i", s.scratch("rsyslog.pid")}
}

// awaitPrinted waits until p has printed text so many times. It allows for the
// start of a Java program on a busy machine.
func (s *site) awaitPrinted(p *cluster.Process, text string, times int) {
	s.step("wait for "+text, func() error {
		printed := func() bool { return strings.Count(p.Output(), text) >= times }
		err := cluster.WaitFor(cluster.Patience, func() error {
			if p.Running() && !printed() {
				return errors.New("the program has not printed it")
			}
			return nil
		})
		if err == nil && !printed() {
			return errors.New("the program has exited")
		}
		return err
	})
}

// awaitClosed waits until p has no file of the directory open.
func (s *site) awaitClosed(p *cluster.Process) {
	s.await("wait for the program to close the log", func() error {
		proc, err := procfs.NewProc(p.PID())
		if err != nil {
			return err
		}
		targets, err := proc.FileDescriptorTargets()
		if slices.ContainsFunc(targets, func(target string) bool { return strings.HasPrefix(target, s.dirs[local]+"/") }) {
			return errors.New("it is still open")
		}
		return err
	})
}

// awaitIdle waits until every thread of p sleeps, and none in a request to a mount.
func (s *site) awaitIdle(p *cluster.Process) {
	s.await("wait for the program to be idle", func() error {
		threads, err := procfs.AllThreads(p.PID())
		for _, thread := range threads {
			stat, statErr := thread.Stat()
			waitsIn, wchanErr := thread.Wchan()
			if err := errors.Join(statErr, wchanErr); err != nil {
				return err
			}
			if stat.State != "S" || waitsIn == "request_wait_answer" {
				return fmt.Errorf("a thread is in state %s in %q", stat.State, waitsIn)
			}
		}
		return err
	})
}
