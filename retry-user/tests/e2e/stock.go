// Retries a method until it has no error, with a stack that grows on the way. Then it asks once each for other items.
package main

import (
	"context"
	"errors"
	"time"
)

type shelf struct{ failures int }

type receipt struct {
	label  string
	weight float64
}

//go:noinline
func deep(levels int) int {
	if levels == 0 {
		return 0
	}
	return deep(levels-1) + 1
}

//go:noinline
func (s *shelf) reserve(ctx context.Context, item int) (receipt, [2]int, error) {
	if s.failures--; deep(5000) > 0 && ctx.Err() == nil && (s.failures >= 0 || item > 100) {
		return receipt{}, [2]int{}, errors.New("locked")
	}
	return receipt{"reserved", 1}, [2]int{item, 1}, nil
}

//go:noinline
func find[T any](item T) (T, error) {
	return item, errors.New("missing")
}

func main() {
	stock := &shelf{failures: 3}
	for {
		if _, _, err := stock.reserve(context.Background(), 7); err == nil {
			break
		}
		time.Sleep(30 * time.Millisecond)
	}
	for item := 101; item < 200; item++ {
		stock.reserve(context.Background(), item)
		find(item)
	}
}
