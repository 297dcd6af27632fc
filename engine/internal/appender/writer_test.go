package appender

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

func TestAWriteThatIsDroppedFailsEvenIfAnotherHearsOfTheCauseFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &Writer{}
		w.pending.add(1)
		w.fail(errcode.NoSpace.New("the disks are full"))
		results := make(chan error)
		go func() { results <- w.Write(t.Context(), Write{Data: []byte("a")}) }()
		go func() { results <- w.Write(t.Context(), Write{Data: []byte("b")}) }()
		synctest.Wait()
		w.pending.add(-1)
		for range 2 {
			if err := <-results; !errors.Is(err, errcode.NoSpace) {
				t.Errorf("a write that was not made returned %v", err)
			}
		}
	})
}
