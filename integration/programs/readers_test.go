package programs

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// reader is a program that prints a log's lines.
type reader struct {
	name    string
	command func(s *site, path string) []string
	// byName says that a follower moves on to the file that takes the log's name.
	byName bool
	// resumes says that the program saves its position for its next run.
	resumes bool
	// exits says that the program ends at the end of the log instead of following it.
	exits bool
	// holdsStart says that the program keeps a second descriptor at the log's
	// start, which holds trimming back until retain.idle-reader has passed.
	holdsStart bool
	// repaints says that the program may show a line more than once.
	repaints bool
	// racy marks nxadm/tail, which loses lines on a disk too unless the steps
	// keep clear of its races. It drops what it has not read of a rotated file,
	// misses a deletion if the name is back before it looks, and misses a write
	// that comes between its reaching the end and its adding a watch. It also
	// takes an event that comes just before a rename for a truncation, and then repeats lines.
	racy bool
}

func withPath(command ...string) func(*site, string) []string {
	return func(_ *site, path string) []string { return append(command[:len(command):len(command)], path) }
}

// script runs bash with the log as $1, and a directory of its own as $2.
func script(text string) func(*site, string) []string {
	return func(s *site, path string) []string {
		return []string{"bash", "-euo", "pipefail", "-c", text, "bash", path, s.group.Dir}
	}
}

var readers = []reader{
	{name: "GNU tail -f", command: withPath("tail", "-n", "+1", "-f")},
	{name: "GNU tail -F", command: withPath("tail", "-n", "+1", "-F"), byName: true},
	{name: "BusyBox tail -f", command: withPath("busybox", "tail", "-n", "+1", "-f")},
	{name: "BusyBox tail -F", command: withPath("busybox", "tail", "-n", "+1", "-F"), byName: true},
	{name: "nxadm inotify", command: withPath(installed("nxadm-tail")), byName: true, racy: true},
	{name: "nxadm polling", command: withPath(installed("nxadm-tail"), "-poll"), byName: true, racy: true},
	{name: "rsyslog imfile", command: imfile, byName: true, resumes: true, holdsStart: true},
	{name: "OTel filelog", command: filelog, byName: true, resumes: true},
	{name: "logtail", command: script(`logtail -f "$1" -o "$2/offset"`), resumes: true, exits: true},
	{name: "logtail2", command: script(`logtail2 -f "$1" -o "$2/offset"`), resumes: true, exits: true},
	{name: "tar", command: script(`tar -cf - -C "${1%/*}" "${1##*/}" | tar -xOf -`), exits: true},
	{name: "rsync", command: script(`rsync --ignore-times "$1" "$2/copy"; cat "$2/copy"`), exits: true},
	{name: "less", command: script(lessAtEnd), exits: true, repaints: true},
}

// lessAtEnd has less jump to the end, on a terminal that is tall enough for the
// whole log. Into a pipe, less would only copy.
const lessAtEnd = `export LOG=$1 TERM=vt100 LESS= LESSOPEN= LESSHISTFILE=- SHELL=/bin/sh
	script --quiet --return --command 'stty rows 4000 cols 200; less +Gq "$LOG"' /dev/null`

func imfile(s *site, path string) []string {
	return s.rsyslogd(fmt.Sprintf(`
		module(load="imfile")
		input(type="imfile" file=%q tag="app")
		action(type="omfile" file="/dev/stdout" template="bare")`, path))
}

func filelog(s *site, path string) []string { return []string{installed("filelog"), path, s.group.Dir} }

// follower is a running reader.
type follower struct {
	reader
	site    *site
	process *cluster.Process
}

func (s *site) follow(r reader, path string) *follower {
	return &follower{reader: r, site: s, process: s.start(r.command(s, path)...)}
}

// catchUp waits until the follower has printed the last line written.
func (f *follower) catchUp() {
	s := f.site
	last := line(s.written - 1)
	nudged := time.Now()
	s.await(fmt.Sprint("wait for line ", s.written-1), func() error {
		if strings.Contains(f.process.Output(), last) {
			return nil
		}
		if !f.process.Running() {
			return errors.New("the reader has exited")
		}
		// An empty line wakes a reader that added its watch just after a write.
		if f.racy && time.Since(nudged) > 2*time.Second {
			s.appendText(s.log(local), "\n")
			nudged = time.Now()
		}
		return errors.New("it has not arrived")
	})
}

// deliver appends lines, and waits until the follower has printed them and waits for more.
func (f *follower) deliver(from node, count int) {
	f.site.append(from, count)
	f.catchUp()
	f.site.awaitIdle(f.process)
}

// lag runs steps while the follower is stopped, and lets it catch up afterwards.
func (f *follower) lag(steps func()) {
	f.site.step("pause the reader", func() error { return f.process.Pause() })
	steps()
	f.site.step("resume the reader", func() error { return f.process.Resume() })
	f.catchUp()
}

// collect counts what the follower has printed as arrived, also after a failed step.
func (f *follower) collect() {
	if f.process != nil {
		f.site.arrived.add(f.process.Output())
	}
}

// readOnce runs a reader until it has reached the log's end and exited.
func (s *site) readOnce(r reader, path string) {
	if r.exits {
		s.arrived.add(s.run(r.command(s, path)...))
		return
	}
	f := s.follow(r, path)
	f.catchUp()
	s.awaitIdle(f.process)
	s.finish("stop the reader", func() error { return f.process.Stop() })
	f.collect()
}
