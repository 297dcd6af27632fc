package programs

import (
	"fmt"
	"os"
)

// batchLines is how many lines a scenario writes between two events.
const batchLines = 40

// writingCells crosses the writers with the events. The lines that arrive are
// those in the directory's files once the writer has exited.
func writingCells() (cells []cell) {
	for _, w := range writers {
		add := func(c cell, start func(*site) *logger, scenario func(*site, *logger)) {
			c.program = w.name
			c.run = func(s *site) {
				if c.trims {
					s.retain()
				}
				l := start(s)
				scenario(s, l)
				l.write(batchLines)
				l.stop()
				s.collectFiles()
				if c.trims {
					s.excuseTrimmed(0)
				}
			}
			cells = append(cells, c)
		}
		add(cell{event: "2nd-writer", diskLoses: w.overwrites}, w.start, sharedWithWriter(local))
		add(cell{event: "2nd-writer*", diskLoses: w.overwrites}, w.start, sharedWithWriter(remote))
		add(cell{event: "2nd-first*", diskLoses: w.overwrites}, w.start, func(s *site, _ *logger) { s.append(remote, batchLines) })
		add(cell{event: "rotate"}, w.start, twiceUnderWriter(func(s *site) { s.rotate(local) }))
		add(cell{event: "rotate*"}, w.start, twiceUnderWriter(func(s *site) { s.rotate(remote) }))
		add(cell{event: "mv*"}, w.start, renamedUnderWriter)
		add(cell{event: "trim", trims: true}, w.start, trimmedUnderWriter)
		if !w.truncates {
			add(cell{event: "restart"}, afterEarlierRun(w.start), func(s *site, l *logger) {
				l.write(batchLines)
				s.rotate(remote)
			})
		}
		if w.startRolling != nil {
			add(cell{event: "rolls"}, w.startRolling, rolling(func(*site) {}))
			add(cell{event: "rolls+2nd*", diskLoses: w.overwrites}, w.startRolling, rolling(func(s *site) { s.append(remote, 1) }))
		}
		if w.reopens {
			add(cell{event: "rm*", diskLoses: true}, w.start, removedUnderWriter)
			add(cell{event: "logrotate"}, w.start, compressedUnderWriter)
			add(cell{event: "logrotate-delay*"}, w.start, twiceUnderWriter(func(s *site) { s.logrotate(remote, compressDelayed) }))
		} else if w.startRolling == nil {
			cells = append(cells,
				cell{program: w.name, event: "logrotate", diskLoses: true, run: neverReopened(w, local, compressNow)},
				cell{program: w.name, event: "logrotate-delay*", diskLoses: true, run: neverReopened(w, remote, compressDelayed)})
		}
	}
	return append(cells, cell{program: "Python RotatingFile", event: "rolls+idle", diskLoses: true, run: sharedWithIdleHandler})
}

func sharedWithWriter(at node) func(*site, *logger) {
	return func(s *site, l *logger) {
		for range 2 {
			l.write(batchLines)
			s.append(at, 1)
		}
	}
}

// twiceUnderWriter has the writer log both before and after it is told of each rotation.
func twiceUnderWriter(rotate func(*site)) func(*site, *logger) {
	return func(s *site, l *logger) {
		for range 2 {
			l.write(batchLines)
			rotate(s)
			l.write(batchLines)
			l.reopen()
		}
	}
}

func renamedUnderWriter(s *site, l *logger) {
	l.write(batchLines)
	s.rename(remote)
	l.write(batchLines)
	l.reopen()
}

func removedUnderWriter(s *site, l *logger) {
	l.write(batchLines)
	s.removeUnderWriter(remote)
	l.write(batchLines)
	l.reopen()
}

// compressedUnderWriter has logrotate delete the rotated file before the
// writer has acted on its signal, as a busy writer would.
func compressedUnderWriter(s *site, l *logger) {
	for range 3 {
		l.write(batchLines)
		s.logrotate(local, compressNow)
		l.reopen()
	}
}

func trimmedUnderWriter(s *site, l *logger) {
	for range 2 {
		l.write(retainedLines + 3*segmentLines)
		s.awaitTrim(s.log(local), s.written)
	}
}

// afterEarlierRun starts a writer on a log that already has its lines.
func afterEarlierRun(start func(*site) *logger) func(*site) *logger {
	return func(s *site) *logger {
		earlier := start(s)
		earlier.write(batchLines)
		earlier.stop()
		return start(s)
	}
}

// rolling has the writer rotate its own log, and checks that it did.
func rolling(meanwhile func(*site)) func(*site, *logger) {
	return func(s *site, l *logger) {
		const rollovers = 3
		for range rollovers {
			l.write(rollingBytes / lineBytes)
			l.provokeRollover()
			l.write(batchLines)
			meanwhile(s)
		}
		s.step("count the rotated files", func() error {
			files, err := os.ReadDir(s.dirs[local])
			if err == nil && len(files) <= rollovers {
				return fmt.Errorf("there are %d files after %d rollovers", len(files), rollovers)
			}
			return err
		})
	}
}

// neverReopened runs logrotate six times while one writer keeps its first
// descriptor, and another opens the log's name each time.
func neverReopened(w writer, at node, when compression) func(*site) {
	return func(s *site) {
		l := w.start(s)
		l.write(batchLines)
		for range 6 {
			s.logrotate(at, when)
			l.write(batchLines)
			s.append(local, batchLines)
		}
		l.stop()
		s.collectFiles()
	}
}

// sharedWithIdleHandler rolls a log past its last backup, while a second
// process with the same handler has it open and writes nothing.
func sharedWithIdleHandler(s *site) {
	idle := python("sized-small")(s)
	busy := python("sized-small")(s)
	busy.write(200)
	busy.stop()
	idle.stop()
	s.collectFiles()
}
