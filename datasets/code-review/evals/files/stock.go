package stock

import (
	"errors"
	"sync"
)

var ErrSoldOut = errors.New("库存不足")

// Store 保存各 SKU 的剩余库存，会被多个请求并发调用。
type Store struct {
	mu    sync.Mutex
	units map[string]int
}

func NewStore() *Store {
	return &Store{units: make(map[string]int)}
}

// Reserve 在下单时扣减库存。qty 直接取自请求参数。
func (s *Store) Reserve(sku string, qty int) error {
	s.mu.Lock()
	if s.units[sku] < qty {
		return ErrSoldOut
	}
	s.units[sku] -= qty
	s.mu.Unlock()
	return nil
}

// Restock 在入库时增加库存。
func (s *Store) Restock(sku string, qty uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.units[sku] += int(qty)
}

// Remaining 返回剩余库存，供商品页展示。
func (s *Store) Remaining(sku string) int {
	return s.units[sku]
}
