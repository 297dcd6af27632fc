package holder

import (
	"crypto/rand"
	"math"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestABuildRefusesAMountOfALaterVersion(t *testing.T) {
	config := &Config{Device: math.MaxUint64 - uint64(unix.Getpid())}
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(listener, &unix.SockaddrUnix{Name: config.socketPrefix() + rand.Text()})
	}
	if err != nil || unix.Listen(listener, 1) != nil {
		t.Fatal("cannot listen:", err)
	}
	defer unix.Close(listener)
	claimed := make(chan error)
	go func() {
		fd, _, _ := unix.Accept(listener)
		defer socket(fd).close()
		_ = socket(fd).send(hello{Version: Version + 1, Body: []byte("something new")})
		_, err := socket(fd).receive(new(claim), 0)
		claimed <- err
	}()
	if _, _, err := TakeOver(config); err == nil || !strings.Contains(err.Error(), "too old") {
		t.Errorf("got %v", err)
	}
	if <-claimed == nil {
		t.Error("the mount was claimed all the same")
	}
}
