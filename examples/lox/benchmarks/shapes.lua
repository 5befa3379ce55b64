-- As in Lox, a class starts with a copy of the methods that it inherits.
local function class(super)
  local new = {}
  for name, method in pairs(super or {}) do new[name] = method end
  new.__index = new
  return new
end

local Shape = class()
function Shape:weight() return self:area() * self:density() end
function Shape:density() return 1 end

local Rectangle = class(Shape)
function Rectangle:area() return self.width * self.height end

local Square = class(Rectangle)
function Square:density() return Rectangle.density(self) + 1 end

local Frame = class(Square)
function Frame:area() return Square.area(self) - 1 end

local Circle = class(Shape)
function Circle:area() return 3 * self.radius * self.radius end

local shapes = nil
for i = 1, 50 do
  shapes = setmetatable({ next = shapes, width = i, height = 2 }, Rectangle)
  shapes = setmetatable({ next = shapes, width = i, height = i }, Square)
  shapes = setmetatable({ next = shapes, width = i, height = i }, Frame)
  shapes = setmetatable({ next = shapes, radius = i }, Circle)
end

local total = 0
for _ = 1, 15000 do
  local shape = shapes
  while shape ~= nil do
    total = total + shape:weight()
    shape = shape.next
  end
end
print(total)
