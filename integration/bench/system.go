package main

// An entrant is a system under the name it has in the results.
type entrant struct {
	name  string
	start func(*stage) (system, error)
}

// A system is a running log service, reached in one particular way.
type system interface {
	// create makes an empty log. It is safe for concurrent use.
	create(name string) (log, error)
}

type log interface {
	// openWriter returns one of the writers of a load, ready to append.
	openWriter(load) (writer, error)
	// read passes every record, each size bytes long, to visit, in order.
	read(size int, visit func(record []byte) error) error
	remove() error
}

type writer interface {
	// append returns once the record is acknowledged or, if the load is
	// streamed, queued. It does not keep the slice.
	append(record []byte) error
	// Close waits for every acknowledgement.
	Close() error
}

// A followable log delivers new records on another node than its writer's.
type followable interface {
	// follow returns a function that blocks until the next record arrives.
	follow(size int) (next func() ([]byte, error), stop func() error, err error)
}

// A fileLog is written with blocking system calls and read with cat.
type fileLog interface {
	filePath() string
}

// A movingLog's leader may come to, or leave, its writers' node.
type movingLog interface {
	ledByWritersNode() (bool, error)
}
