package programs

import (
	"errors"
	"strings"
)

// copiedLines is many times what a page holds, and fits on the terminal of less.
const copiedLines = 3000

// copyingCells has the readers that take a file whole read logs and views.
func copyingCells() (cells []cell) {
	for _, r := range readers {
		if !r.exits || r.resumes {
			continue
		}
		add := func(c cell, run func(*site)) {
			c.program = r.name
			c.mayRepeat = r.repaints
			c.run = run
			cells = append(cells, c)
		}
		add(cell{event: "append*"}, func(s *site) {
			s.append(local, copiedLines/2)
			s.append(remote, copiedLines/2)
			s.readOnce(r, s.log(local))
		})
		add(cell{event: "rotate*"}, func(s *site) {
			s.append(local, copiedLines/2)
			s.rotate(remote)
			s.append(remote, copiedLines/2)
			s.readOnce(r, s.log(local)+".1")
			s.readOnce(r, s.log(local))
		})
		add(cell{event: "trim*", trims: true}, func(s *site) {
			s.retain()
			s.append(remote, copiedLines)
			s.awaitTrim(s.log(local), s.written)
			s.readOnce(r, s.log(local))
			s.excuseTrimmed(0)
		})
		// Each of these views has every line, so its twin on a disk is the plain file.
		for _, view := range []string{"@since=1h", "@record=0", "@local"} {
			add(cell{event: view}, func(s *site) {
				s.append(local, copiedLines)
				path := s.log(local)
				if s.mounted {
					s.awaitLocalCopy()
					path += view
				}
				s.readOnce(r, path)
			})
		}
	}
	return cells
}

// awaitLocalCopy waits until the local node holds the last line, as @local may be behind.
func (s *site) awaitLocalCopy() {
	s.await("wait for the local replica", func() error {
		if !strings.Contains(s.run("cat", s.log(local)+"@local"), line(s.written-1)) {
			return errors.New("it is behind")
		}
		return nil
	})
}
