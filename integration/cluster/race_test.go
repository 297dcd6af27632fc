package cluster

import (
	"fmt"
	"os"
	"testing"
	"time"
)

// The test runs itself as the process that has a race.
func TestCloseReportsTheRaceOfAKilledProcess(t *testing.T) {
	if !RaceDetector() {
		t.Skip("needs -race")
	}
	if os.Getenv("RACY_CHILD") != "" {
		counter := 0
		done := make(chan struct{})
		go func() {
			counter++
			close(done)
		}()
		counter++
		<-done
		fmt.Println("counted to", counter)
		time.Sleep(Patience)
	}
	g, err := NewGroup("")
	Must(t, err)
	defer g.Close()
	child, err := g.Start("child", []string{os.Args[0], "-test.run=" + t.Name()}, []string{"RACY_CHILD=1"})
	Must(t, err)
	Must(t, child.WaitOutput("counted to"))
	child.Kill()
	WantText(t, g.Close(), "WARNING: DATA RACE")
}
