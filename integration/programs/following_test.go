package programs

import (
	"errors"
	"path/filepath"
	"strings"
)

// followingCells crosses the readers that keep running with the events.
func followingCells() (cells []cell) {
	for _, r := range readers {
		if r.exits {
			continue
		}
		add := func(c cell, scenario func(*site, *follower)) {
			c.program = r.name
			c.run = func(s *site) {
				if c.trims {
					s.retain()
				}
				s.append(local, batchLines)
				f := s.follow(r, s.log(local))
				f.catchUp()
				f.deliver(local, batchLines)
				scenario(s, f)
				f.collect()
			}
			cells = append(cells, c)
		}
		add(cell{event: "2nd-writer"}, twoWriters(local))
		add(cell{event: "2nd-writer*"}, twoWriters(remote))
		add(cell{event: "trim", trims: true}, trimmedUnderFollower(local))
		add(cell{event: "trim*", trims: true}, trimmedUnderFollower(remote))
		add(cell{event: "lag+trim", trims: true}, trimmedUnderLaggingFollower)
		if r.byName {
			for at, mark := range []string{local: "", remote: "*"} {
				at := node(at)
				add(cell{event: "rotate" + mark}, replacedTwice(at, func(s *site, f *follower) {
					const reopened = "Successfully reopened /"
					before := strings.Count(f.process.Output(), reopened)
					s.rotate(at)
					if f.racy {
						s.await("wait for the program to reopen the log", func() error {
							if strings.Count(f.process.Output(), reopened) == before {
								return errors.New("it has not seen the rename")
							}
							return nil
						})
					}
				}))
				add(cell{event: "mv" + mark}, replacedTwice(at, func(s *site, _ *follower) { s.rename(at) }))
				add(cell{event: "logrotate" + mark}, replacedTwice(at, func(s *site, _ *follower) { s.logrotate(at, compressDelayed) }))
				add(cell{event: "rm" + mark}, replacedTwice(at, func(s *site, f *follower) {
					s.remove(at)
					if f.racy {
						s.awaitClosed(f.process)
					}
				}))
			}
		} else {
			add(cell{event: "mv*"}, renamedUnderFollower)
		}
		if !r.racy {
			add(cell{event: "lag+rotate*"}, lagging(func(s *site) { s.rotate(remote) }))
			add(cell{event: "lag+compress"}, lagging(func(s *site) { s.logrotate(local, compressNow) }))
			add(cell{event: "lag+compress*"}, lagging(func(s *site) { s.logrotate(remote, compressNow) }))
		}
	}
	return cells
}

// twoWriters alternates between a writer that keeps the log open and one that opens it each time.
func twoWriters(second node) func(*site, *follower) {
	return func(s *site, f *follower) {
		first := shell(echoLoop + ` >>"$1"`)(s)
		for range 2 {
			f.deliver(second, batchLines)
			first.write(batchLines)
			f.catchUp()
		}
		first.stop()
	}
}

func trimmedUnderFollower(writer node) func(*site, *follower) {
	return func(s *site, f *follower) {
		if f.holdsStart {
			s.set(s.log(local), "retain.idle-reader", "2s")
		}
		for range 3 {
			// A batch is less than the log retains, so no unread line is due to go.
			f.deliver(writer, 3*segmentLines)
			f.deliver(writer, 3*segmentLines)
			s.awaitTrim(s.log(local), s.written)
		}
		f.deliver(writer, batchLines)
	}
}

// trimmedUnderLaggingFollower checks that a reader holds back what it has not
// read. A second log, which has no reader, shows when trimming has had its chance.
func trimmedUnderLaggingFollower(s *site, f *follower) {
	const lines = 3 * retainedLines
	f.lag(func() {
		s.append(local, lines)
		unread := filepath.Join(s.dirs[local], "unread.log")
		s.appendText(unread, strings.Repeat(line(0)+"\n", lines))
		s.awaitTrim(unread, lines)
	})
	f.deliver(local, batchLines)
}

// replacedTwice gives the log's name to a new file, twice. The first new file
// outgrows the old one at once, so its size does not give the change away.
func replacedTwice(at node, replace func(*site, *follower)) func(*site, *follower) {
	return func(s *site, f *follower) {
		for _, lines := range []int{3 * batchLines, batchLines} {
			replace(s, f)
			f.deliver(at, lines)
			f.deliver(at, batchLines)
		}
	}
}

// renamedUnderFollower has a reader that follows its descriptor get the lines
// that are written under the new name.
func renamedUnderFollower(s *site, f *follower) {
	renamed := s.rename(remote)
	s.appendText(renamed, strings.Join(s.nextLines(batchLines), "\n")+"\n")
	f.catchUp()
}

// lagging rotates the log while the follower has lines left to read in it.
func lagging(rotate func(*site)) func(*site, *follower) {
	return func(s *site, f *follower) {
		f.lag(func() {
			s.append(local, 10*batchLines)
			rotate(s)
		})
		if f.byName {
			f.deliver(local, batchLines)
		}
	}
}
