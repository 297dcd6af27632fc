package programs

// restartingCells crosses the readers that save their position with what may
// happen between two of their runs.
func restartingCells() (cells []cell) {
	for _, r := range readers {
		if !r.resumes {
			continue
		}
		add := func(event string, secondRun node, between func(*site)) {
			cells = append(cells, cell{program: r.name, event: event, run: func(s *site) {
				s.append(local, 2*batchLines)
				s.readOnce(r, s.log(local))
				between(s)
				// A new file stays shorter than the saved position. A disk may give it
				// the deleted file's inode number, and then only its size tells them apart.
				s.append(remote, batchLines)
				s.readOnce(r, s.log(secondRun))
			}})
		}
		add("append*", local, func(*site) {})
		add("reader-moves", remote, func(*site) {})
		add("rotate*", local, func(s *site) {
			s.rotate(remote)
			s.append(remote, 2*batchLines)
		})
		add("logrotate", local, func(s *site) {
			s.logrotate(local, compressDelayed)
			s.append(local, 2*batchLines)
		})
		add("rm*", local, func(s *site) { s.remove(remote) })
		cells = append(cells,
			cell{program: r.name, event: "trim", trims: true, mayRepeat: true, run: trimmedBetweenRuns(r, local)},
			cell{program: r.name, event: "trim+moves", trims: true, mayRepeat: true, run: trimmedBetweenRuns(r, remote)})
	}
	return cells
}

// trimmedBetweenRuns restarts a reader first after its position has been
// trimmed away, and then after trims that stop short of it.
func trimmedBetweenRuns(r reader, laterRuns node) func(*site) {
	return func(s *site) {
		s.retain()
		s.append(local, batchLines)
		s.readOnce(r, s.log(local))
		for _, lines := range []int{2 * retainedLines, 3 * segmentLines, 3*segmentLines + batchLines} {
			first := s.written
			s.append(local, lines)
			s.awaitTrim(s.log(laterRuns), s.written)
			s.readOnce(r, s.log(laterRuns))
			s.excuseTrimmed(first)
		}
	}
}
