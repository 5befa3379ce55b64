local function counter(step)
  local count = 0
  return function()
    count = count + step
    return count
  end
end

local function adder(n)
  return function(x) return x + n end
end

local function compose(f, g)
  return function(x) return g(f(x)) end
end

local function repeat_(times, action)
  for i = 0, times - 1 do action(i) end
end

local total = 0
local chain = adder(1)
for i = 0, 9 do chain = compose(chain, adder(i)) end
repeat_(400000, function(i)
  local next = counter(2)
  next()
  total = total + compose(adder(i), chain)(next())
end)
print(total)
