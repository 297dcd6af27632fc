package programs

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// lineBytes is the length of every line with its newline, so that an offset
// says how many lines come before it.
const lineBytes = 100

var linePattern = regexp.MustCompile(`line-(\d{6})-x{83}-end`)

// line returns the text of line n, without its newline. Lines count from 0.
func line(n int) string {
	return fmt.Sprintf("line-%06d-%s-end", n, strings.Repeat("x", 83))
}

// tally counts how often each line has arrived whole.
type tally map[int]int

func (t tally) add(text string) {
	for _, match := range linePattern.FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(match[1]) // The pattern admits only digits.
		t[n]++
	}
}

// outcome is what became of the lines in one half of a cell.
type outcome struct {
	written int
	arrived tally
	// trimmed holds the lines that retention removed before they could be read.
	trimmed map[int]bool
}

// missing returns the lines that were written and did not arrive.
func (o outcome) missing() (lines []int) {
	for n := range o.written {
		if o.arrived[n] == 0 && !o.trimmed[n] {
			lines = append(lines, n)
		}
	}
	return lines
}

// compare returns the lines that the mount lost and the disk did not, and
// those that the mount repeated more often than the disk.
func compare(disk, mount outcome) (lost, repeated []int) {
	for _, n := range mount.missing() {
		if disk.arrived[n] > 0 {
			lost = append(lost, n)
		}
	}
	for n := range mount.written {
		if mount.arrived[n] > max(disk.arrived[n], 1) {
			repeated = append(repeated, n)
		}
	}
	return lost, repeated
}

func TestCompare(t *testing.T) {
	arrived := tally{}
	arrived.add(line(0) + "\n" + line(0) + "\n" + line(1)[:50] + "\n" + line(4) + "\n" + line(4) + "\n")
	disk := outcome{written: 5, arrived: tally{0: 1, 1: 1, 2: 1, 4: 2}}
	mount := outcome{written: 5, arrived: arrived, trimmed: map[int]bool{2: true}}
	lost, repeated := compare(disk, mount)
	if got, want := fmt.Sprint(lost, repeated, len(line(0))+1), fmt.Sprint([]int{1}, []int{0}, lineBytes); got != want {
		t.Errorf("lost, repeated and the length of a line are %s, want %s", got, want)
	}
}
