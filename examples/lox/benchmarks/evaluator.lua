local function class(at)
  local new = { at = at }
  new.__index = new
  return new
end

local Constant = class(function(self) return self.value end)
local Variable = class(function(_, x) return x end)
local Negation = class(function(self, x) return -self.operand:at(x) end)
local Shift = class(function(self, x) return self.operand:at(x + 1) end)
local Magnitude = class(function(self, x)
  local value = self.operand:at(x)
  if value < 0 then return -value end
  return value
end)
local Sum = class(function(self, x) return self.left:at(x) + self.right:at(x) end)
local Difference = class(function(self, x) return self.left:at(x) - self.right:at(x) end)
local Composition = class(function(self, x) return self.left:at(self.right:at(x)) end)
local Least = class(function(self, x)
  local a, b = self.left:at(x), self.right:at(x)
  return a < b and a or b
end)
local Greatest = class(function(self, x)
  local a, b = self.left:at(x), self.right:at(x)
  return a > b and a or b
end)

local function unary(kind, operand) return setmetatable({ operand = operand }, kind) end
local function binary(kind, left, right) return setmetatable({ left = left, right = right }, kind) end

local choice = 0

local function grow(depth)
  choice = choice + 5
  if choice >= 11 then choice = choice - 11 end
  if depth == 0 then
    return choice < 5 and setmetatable({ value = choice }, Constant) or setmetatable({}, Variable)
  end
  if choice == 0 then return unary(Negation, grow(depth - 1)) end
  if choice == 1 then return unary(Shift, grow(depth - 1)) end
  if choice == 2 then return unary(Magnitude, grow(depth - 1)) end
  if choice == 3 then return binary(Composition, grow(depth - 1), grow(depth - 1)) end
  if choice == 4 then return binary(Least, grow(depth - 1), grow(depth - 1)) end
  if choice == 5 then return binary(Greatest, grow(depth - 1), grow(depth - 1)) end
  if choice < 8 then return binary(Difference, grow(depth - 1), grow(depth - 1)) end
  return binary(Sum, grow(depth - 1), grow(depth - 1))
end

local tree = grow(10)
local total = 0
for x = 0, 11999 do total = total + tree:at(x) end
print(total)
