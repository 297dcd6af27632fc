package notify

import "testing"

func ready(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestASignalWakesOnceHoweverOftenItIsRaised(t *testing.T) {
	s := NewSignal()
	if ready(s) {
		t.Fatal("a new signal is raised")
	}
	s.Raise()
	s.Raise()
	if first, second := ready(s), ready(s); !first || second {
		t.Errorf("two receives gave %v and %v", first, second)
	}
}

func TestABroadcastWakesOnlyThoseWhoWaitedBeforeIt(t *testing.T) {
	var b Broadcast
	b.Notify()
	one, other := b.Next(), b.Next()
	if ready(one) {
		t.Fatal("an earlier Notify woke a later waiter")
	}
	b.Notify()
	if !ready(one) || !ready(other) || ready(b.Next()) {
		t.Error("Notify did not wake exactly the two waiters")
	}
}
