local function merge(a, b, before)
  local head = { value = 0, next = false }
  local tail = head
  while a and b do
    if before(b.value, a.value) then
      tail.next = b
      b = b.next
    else
      tail.next = a
      a = a.next
    end
    tail = tail.next
  end
  tail.next = a or b
  return head.next
end

local function sort(list, before)
  if not list.next then return list end
  local middle, last = list, list.next
  while last and last.next do
    middle, last = middle.next, last.next.next
  end
  local rest = middle.next
  middle.next = false
  return merge(sort(list, before), sort(rest, before), before)
end

local function less(a, b) return a < b end

local step = 7919
for _ = 1, 8 do
  local list, value = false, 0
  for _ = 1, 30000 do
    value = value + step
    if value >= 100003 then value = value - 100003 end
    list = { value = value, next = list }
  end
  print(sort(list, less).next.value)
  step = step + 4001
end
